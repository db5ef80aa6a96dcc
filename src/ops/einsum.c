/* einsum. Each operand becomes a view with one axis for each label, the result's first. They are then multiplied from
 * left to right, and a label is summed away as soon as no later operand has it. */
#include <string.h>

#include "ops/extern.h"

/* A label is a letter, or for an axis under the ellipsis its distance from the last of those. */
enum { LABEL_COUNT = 128 };

typedef struct Term {
    int count;
    uint8_t labels[BZ_MAX_RANK];
} Term;

static bool is_letter(int label)
{
    return (label >= 'a' && label <= 'z') || (label >= 'A' && label <= 'Z');
}

static void add_label(const Call *call, Term *term, int label)
{
    if (term->count == BZ_MAX_RANK)
        fail(call->job, BZ_UNSUPPORTED, "an equation may have %d labels at most", BZ_MAX_RANK);
    term->labels[term->count++] = (uint8_t)label;
}

/* Up to the next comma, arrow or end. An ellipsis stands for `hidden` axes, or if that is NONE for as many as make up
 * `rank`. */
static Term read_term(const Call *call, const char **cursor, int rank, int hidden)
{
    const char *end = *cursor + strcspn(*cursor, ",-");
    int letters = 0, ellipses = 0;
    for (const char *at = *cursor; at < end; at++)
        letters += is_letter(*at);
    Term term = {0};
    for (const char *at = *cursor; at < end; at++) {
        if (is_letter(*at)) {
            add_label(call, &term, *at);
        } else if (!strncmp(at, "...", 3) && !ellipses++) {
            for (int left = hidden == NONE ? rank - letters : hidden; left > 0; left--)
                add_label(call, &term, left - 1);
            at += 2;
        } else if (*at != ' ') {
            refuse(call, "an operand's labels are letters, and one ellipsis at most");
        }
    }
    *cursor = end;
    return term;
}

static int position_of(const Term *term, int label)
{
    const uint8_t *found = memchr(term->labels, label, (size_t)term->count);
    return found ? (int)(found - term->labels) : NONE;
}

/* Without an arrow: the ellipsis, then the letters that occur once, in the order of their codes. */
static Term read_result(const Call *call, const char *cursor, const int *uses)
{
    int hidden = 0;
    while (hidden < BZ_MAX_RANK && uses[hidden])
        hidden++;
    bool stated = !strncmp(cursor, "->", 2);
    if (!stated && *cursor)
        refuse(call, "the equation has more operands than the list, or a stray '-'");
    cursor = stated ? cursor + 2 : "...";
    Term result = read_term(call, &cursor, 0, hidden);
    for (int label = 0; !stated && label < LABEL_COUNT; label++)
        if (is_letter(label) && uses[label] == 1)
            add_label(call, &result, label);
    for (int i = 0; i < result.count; i++)
        if (*cursor || !uses[result.labels[i]] || position_of(&result, result.labels[i]) != i)
            refuse(call, "each label of the result must occur in an operand, and once in the result");
    return result;
}

/* A label that the operand lacks has size 1, and one that it repeats gives a diagonal. */
static Tensor aligned(const Call *call, const Tensor *tensor, const Term *own, const Term *all)
{
    Tensor result = *tensor;
    result.shape.rank = all->count;
    for (int axis = 0; axis < all->count; axis++) {
        int first = position_of(own, all->labels[axis]);
        result.shape.sizes[axis] = first == NONE ? 1 : tensor->shape.sizes[first];
        result.strides[axis] = 0;
        for (int i = 0; i < own->count; i++) {
            if (own->labels[i] == all->labels[axis] && tensor->shape.sizes[i] != result.shape.sizes[axis])
                refuse(call, "the label %c is repeated for axes of different sizes", own->labels[i]);
            result.strides[axis] += own->labels[i] == all->labels[axis] ? tensor->strides[i] : 0;
        }
    }
    return result;
}

static AxisSet long_axes(const Tensor *tensor)
{
    AxisSet axes = 0;
    for (int i = 0; i < tensor->shape.rank; i++)
        axes |= (AxisSet)(tensor->shape.sizes[i] != 1) << i;
    return axes;
}

/* Where too few results lie inside the sum to fill a vector, the lanes do better along the sum. */
static void sum_innermost(Frame *frame, AxisSet summed)
{
    int last = frame->shape.rank - 1;
    int64_t inside = 1;
    for (; last >= 0 && !(summed >> frame->order[last] & 1); last--)
        inside *= frame->shape.sizes[frame->order[last]];
    for (int i = last; last >= 0 && inside < FEWEST_COLUMNS && i + 1 < frame->shape.rank; i++) {
        int axis = frame->order[i];
        frame->order[i] = frame->order[i + 1];
        frame->order[i + 1] = axis;
    }
}

/* The axes of each set become one, and the others, whose size is 1, go. */
static Tensor by_sets(const Tensor *tensor, const AxisSet *sets)
{
    Tensor ordered = *tensor;
    Shape shape = {3, {1, 1, 1}};
    ordered.shape.rank = 0;
    for (int set = 0; set < shape.rank; set++)
        for (int axis = 0; axis < tensor->shape.rank; axis++)
            if (sets[set] >> axis & 1) {
                ordered.strides[ordered.shape.rank] = tensor->strides[axis];
                shape.sizes[set] *= ordered.shape.sizes[ordered.shape.rank++] = tensor->shape.sizes[axis];
            }
    return tensor_reshape(&ordered, &shape);
}

/* A large product of two, in the order of `kept`. It has no storage unless a library makes it. */
static Tensor by_library(const Call *call, const Tensor *const *operands, AxisSet summed, const Frame *kept)
{
    AxisSet left = long_axes(operands[0]), right = long_axes(operands[1]), batch = left & right & ~summed;
    if (!call->libraries->allowed || (left ^ right) & summed)
        return (Tensor){0};
    Tensor product = library_product(call, by_sets(operands[0], (AxisSet[]){batch, left & ~right, left & summed}),
                                     by_sets(operands[1], (AxisSet[]){batch, left & summed, right & ~left}), NULL, NULL,
                                     operands[0]->dtype);
    if (!product.storage)
        return product;
    Tensor result = frame_undefined(kept, product.dtype);
    result.storage = product.storage;
    result.offset = product.offset;
    return result;
}

/* The product of `count` operands, summed over these axes. It lies in memory as a batched matrix product's would. */
static Tensor contracted(const Call *call, int count, const Tensor *const *operands, AxisSet summed, DType dtype)
{
    Frame frame = frame_of(count, operands);
    sum_innermost(&frame, count == 2 ? summed : 0);
    Frame kept = frame_without(&frame, summed);
    Complex terms = frame_read_complex(&frame, operands[0], computing_type(dtype));
    Complex sum =
        count == 2
            ? contraction(&frame, summed, terms, frame_read_complex(&frame, operands[1], computing_type(dtype)),
                          is_complex(dtype))
            : (Complex){frame_reduce(&frame, summed, ADD, terms.re), frame_reduce(&frame, summed, ADD, terms.im)};
    Tensor result = frame_result_complex(&kept, sum, dtype);
    if (!summed)
        return result;
    AxisSet left = long_axes(operands[0]), right = long_axes(operands[count - 1]);
    const AxisSet kinds[] = {left & right, left & ~right, ~left};
    for (int kind = 0, place = 0; kind < LENGTH(kinds); kind++)
        for (int axis = 0; axis < kept.shape.rank; axis++)
            if (kinds[kind] >> axis & 1)
                kept.order[place++] = axis;
    Tensor large = count == 2 && operands[0]->dtype == dtype ? by_library(call, operands, summed, &kept) : (Tensor){0};
    return large.storage ? large : frame_clone(&kept, &result, dtype);
}

static Value bind_einsum(const Call *call)
{
    const Values *list = call->arguments[1].list;
    const char *cursor = call->arguments[0].string;
    if (!list->count)
        refuse(call, "the list of tensors is empty");
    Term *terms = NEW(call->job, Term, list->count);
    int uses[LABEL_COUNT] = {0};
    DType dtype = NO_DTYPE;
    for (int i = 0; i < list->count; i++) {
        const Tensor *tensor = list->items[i].tensor;
        if (i && *cursor++ != ',')
            refuse(call, "the equation has fewer operands than the list");
        terms[i] = read_term(call, &cursor, tensor->shape.rank, NONE);
        if (terms[i].count != tensor->shape.rank)
            refuse(call, "operand %d has %d dimensions, but %d labels", i, tensor->shape.rank, terms[i].count);
        for (int k = 0; k < terms[i].count; k++)
            uses[terms[i].labels[k]]++;
        dtype = promote(call->job, dtype, tensor->dtype);
    }
    require_dtype(call, dtype);
    Term all = read_result(call, cursor, uses);
    AxisSet summed = ~0U << all.count;
    for (int label = 0; label < LABEL_COUNT; label++)
        if (uses[label] && position_of(&all, label) == NONE)
            add_label(call, &all, label);

    Tensor *views = NEW(call->job, Tensor, list->count);
    AxisSet *later = NEW(call->job, AxisSet, list->count + 1);
    for (int i = list->count - 1; i >= 0; i--) {
        views[i] = aligned(call, list->items[i].tensor, &terms[i], &all);
        later[i] = later[i + 1] | long_axes(&views[i]);
    }
    Tensor total = views[0];
    if (list->count == 1 && summed & ~(~0U << all.count))
        total =
            contracted(call, 1, (const Tensor *[]){&total}, summed, DTYPES[dtype].category < FLOATING ? I64 : dtype);
    for (int i = 1; i < list->count; i++) {
        AxisSet done = summed & ~later[i + 1] & (long_axes(&total) | long_axes(&views[i]));
        total = contracted(call, 2, (const Tensor *[]){&total, &views[i]}, done, dtype);
    }
    return tensor_value(tensor_drop(&total, summed));
}

static const Op OPS[] = {
    {"einsum", "str equation, Tensor[] tensors, int[]? path=None", NUMBERS, bind_einsum},
};
FAMILY(EINSUM_OPS, "Matrix products", OPS);
