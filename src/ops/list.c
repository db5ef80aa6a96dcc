/* TorchScript's lists and tuples, and comparisons of what is not a number. An item that decides a position is pinned.
 */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/integer.h"
#include "ops/op.h"

enum { MAX_ITEMS = 1 << 20 };

static Values *list_at(const Call *call, int index)
{
    return call->arguments[index].list;
}

static const Value *plain(const Call *call, const Value *item)
{
    if (item->kind != VALUE_STRING && (item->kind != VALUE_SCALAR || is_complex(item->dtype)))
        refuse(call, "only real numbers and strings can be compared, not %s", value_type_name(call->job, item));
    return item;
}

/* `detail` is the answer for equal operands, here and in the next. */
static Value bind_same(const Call *call)
{
    return boolean_value(call->graph,
                         values_are_same(&call->arguments[0], &call->arguments[1]) == (bool)call->op->detail);
}

static Value bind_equal_lists(const Call *call)
{
    const Values *a = list_at(call, 0), *b = list_at(call, 1);
    bool same = a->count == b->count;
    for (int i = 0; same && i < a->count; i++)
        same = values_are_same(plain(call, &a->items[i]), plain(call, &b->items[i]));
    return boolean_value(call->graph, same == (bool)call->op->detail);
}

enum { CONTAINS, COUNT, INDEX_OF };

static Value bind_search(const Call *call)
{
    const Values *list = list_at(call, 0);
    int count = 0;
    for (int i = 0; i < list->count; i++) {
        count += values_are_same(plain(call, &list->items[i]), plain(call, &call->arguments[1]));
        if (count && call->op->detail == INDEX_OF)
            return integer_value(call->graph, i);
    }
    if (call->op->detail == INDEX_OF)
        refuse(call, "the item is not in the list");
    return call->op->detail == COUNT ? integer_value(call->graph, count) : boolean_value(call->graph, count);
}

/* Joins numbers with the primitive `detail`. */
static Value bind_fold(const Call *call)
{
    const Values *list = list_at(call, 0);
    Primitive join = (Primitive)call->op->detail;
    bool extreme = join == MIN || join == MAX, logical = join == AND || join == OR;
    if (extreme && !list->count)
        refuse(call, "the list is empty");
    DType dtype = logical ? BOOL : I64;
    for (const Value *item = list->items; item < END_OF(*list); item++) {
        if (item->kind != VALUE_SCALAR || is_complex(item->dtype))
            refuse(call, "expected real numbers, not %s", value_type_name(call->job, item));
        dtype = !logical && is_floating(item->dtype) ? F64 : dtype;
    }
    Expr total = cast(extreme ? list->items->parts.re : literal_integer(call->graph, I64, join == AND), dtype);
    for (const Value *item = list->items; item < END_OF(*list); item++)
        total = binary(join, total, cast(item->parts.re, dtype));
    return scalar_value(total);
}

static Value bind_length(const Call *call)
{
    return integer_value(call->graph, list_at(call, 0)->count);
}

static Value *item_at(const Call *call)
{
    const Values *list = list_at(call, 0);
    int64_t index = integer_at(call, 1);
    if (index < -list->count || index >= list->count)
        refuse(call, "index %" PRId64 " is out of range for %d items", index, list->count);
    return &list->items[index < 0 ? index + list->count : index];
}

static Value bind_get_item(const Call *call)
{
    return *item_at(call);
}

/* A list or a tensor as exactly so many items. */
static Value bind_unpack(const Call *call)
{
    const Tensor *tensor = tensor_at(call, 0);
    int64_t count = !tensor ? list_at(call, 0)->count : tensor->shape.rank ? tensor->shape.sizes[0] : 0;
    if (count != integer_at(call, 1))
        refuse(call, "there are %" PRId64 " values to unpack, not %" PRId64, count, integer_at(call, 1));
    return call->arguments[0];
}

static Value bind_set_item(const Call *call)
{
    *item_at(call) = call->arguments[2];
    return call->arguments[0];
}

/* `more` may be the list itself. */
static void extend(const Call *call, Values *list, Values more)
{
    if (more.count > MAX_ITEMS - list->count)
        refuse(call, "a list has more than %d items", MAX_ITEMS);
    for (int i = 0; i < more.count; i++)
        PUSH(call->job, *list, more.items[i]);
}

/* The item is the last operand; with no position before it, it goes at the end. */
static Value bind_insert(const Call *call)
{
    Values *list = list_at(call, 0);
    Value item = call->arguments[call->count - 1];
    int64_t count = list->count, at = call->count > 2 ? integer_at(call, 1) : count;
    at = clamped(at < 0 ? at + count : at, 0, count);
    extend(call, list, (Values){&item, 1});
    memmove(list->items + at + 1, list->items + at, (size_t)(count - at) * sizeof item);
    list->items[at] = item;
    return call->arguments[0];
}

static Value bind_pop(const Call *call)
{
    Values *list = list_at(call, 0);
    Value *place = item_at(call), item = *place;
    list->count--;
    memmove(place, place + 1, (size_t)(END_OF(*list) - place) * sizeof item);
    return item;
}

static Value bind_extend(const Call *call)
{
    extend(call, list_at(call, 0), *list_at(call, 1));
    return none_value();
}

static Value bind_clear(const Call *call)
{
    list_at(call, 0)->count = 0;
    return none_value();
}

static Value bind_reverse(const Call *call)
{
    Values *list = list_at(call, 0);
    for (int i = 0, k = list->count - 1; i < k; i++, k--) {
        Value item = list->items[i];
        list->items[i] = list->items[k];
        list->items[k] = item;
    }
    return none_value();
}

static Value bind_join(const Call *call)
{
    Value joined = call->in_place ? call->arguments[0] : sequence_value(call->job, VALUE_LIST, 0, NULL);
    for (int i = call->in_place; i < call->count; i++)
        extend(call, joined.list, *list_at(call, i));
    return joined;
}

/* `detail` is the operand with the list. */
static Value bind_repeat(const Call *call)
{
    const Values *list = list_at(call, call->op->detail);
    Value repeated = sequence_value(call->job, VALUE_LIST, 0, NULL);
    for (int64_t left = integer_at(call, !call->op->detail); list->count && left > 0; left--)
        extend(call, repeated.list, *list);
    return repeated;
}

static int compare_integers(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

static Value bind_sorted(const Call *call)
{
    Value sorted = bind_join(call);
    int64_t *numbers = NEW(call->job, int64_t, sorted.list->count);
    for (int i = 0; i < sorted.list->count; i++) {
        const Value *item = &sorted.list->items[i];
        if (item->kind != VALUE_SCALAR || item->dtype != I64)
            refuse(call, "only ints can be sorted");
        numbers[i] = pinned_integer(item);
    }
    qsort(numbers, (size_t)sorted.list->count, sizeof *numbers, compare_integers);
    for (int i = 0; i < sorted.list->count; i++)
        sorted.list->items[i] = integer_value(call->graph, numbers[i]);
    return sorted;
}

static Value bind_slice(const Call *call)
{
    const Values *list = list_at(call, 0);
    int64_t step = clamped(integer_at(call, 3), -INT32_MAX, INT32_MAX), ends[2] = {0, list->count};
    if (!step)
        refuse(call, "the step must not be zero");
    if (step < 0)
        ends[0] = list->count - 1, ends[1] = -1;
    for (int i = 0; i < 2; i++) {
        int64_t end = given(call, 1 + i) ? integer_at(call, 1 + i) : 0;
        if (given(call, 1 + i))
            ends[i] = clamped(end < 0 ? end + list->count : end, -(step < 0), list->count - (step < 0));
    }
    Value slice = sequence_value(call->job, VALUE_LIST, 0, NULL);
    for (int64_t i = ends[0]; step > 0 ? i < ends[1] : i > ends[1]; i += step)
        PUSH(call->job, *slice.list, list->items[i]);
    return slice;
}

static const Op OPS[] = {
    {"__is__", "any a, any b", 0, bind_same, .detail = true},
    {"__isnot__", "any a, any b", 0, bind_same, .detail = false},
    {"eq", "str a, str b", 0, bind_same, .detail = true},
    {"ne", "str a, str b", 0, bind_same, .detail = false},
    {"eq", "list a, list b", 0, bind_equal_lists, .detail = true},
    {"ne", "list a, list b", 0, bind_equal_lists, .detail = false},
    {"__contains__", "list a, any item", 0, bind_search, .detail = CONTAINS},
    {"count", "list a, any item", 0, bind_search, .detail = COUNT},
    {"index", "list a, any item", 0, bind_search, .detail = INDEX_OF},
    {"prim::min", "list a", 0, bind_fold, .detail = MIN},
    {"prim::max", "list a", 0, bind_fold, .detail = MAX},
    {"sum", "list a", 0, bind_fold, .detail = ADD},
    {"any", "list a", 0, bind_fold, .detail = OR},
    {"all", "list a", 0, bind_fold, .detail = AND},
    {"len", "list a", 0, bind_length},
    {"__getitem__ prim::TupleIndex", "list a, int index", 0, bind_get_item},
    {"braze::unpack", "list a, int count", 0, bind_unpack},
    {"braze::unpack", "Tensor self, int count", ALL, bind_unpack},
    {"_set_item", "list a, int index, any item", 0, bind_set_item},
    {"append", "list a, any item", 0, bind_insert},
    {"insert", "list a, int index, any item", 0, bind_insert},
    {"pop Delete", "list a, int index=-1", 0, bind_pop},
    {"extend", "list a, list b", 0, bind_extend},
    {"clear", "list a", 0, bind_clear},
    {"reverse", "list a", 0, bind_reverse},
    {"add", "list a, list b", 0, bind_join},
    {"list copy", "list a", 0, bind_join},
    {"mul", "list a, int count", 0, bind_repeat, .detail = 0},
    {"mul", "int count, list a", 0, bind_repeat, .detail = 1},
    {"sorted", "list a", 0, bind_sorted},
    {"slice", "list a, int? start=None, int? end=None, int step=1", 0, bind_slice},
};

FAMILY(LIST_OPS, "Lists", OPS);
