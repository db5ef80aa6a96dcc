/* A variance sums squares about a mean, and so waits for that mean. Where the reductions are split, that would be a
 * second trip through memory. The squares are then taken about the mean k of a sample, in the same pass as the mean m:
 *
 *     sum (x - m)^2  =  S2 - S1^2 / n  +  n (m - k - S1 / n)^2,    where S1 = sum (x - k) and S2 = sum (x - k)^2.
 *
 * The mean of any 1/16 of the elements lies within sqrt(15) deviations of the whole's, so the first difference loses
 * four bits at most, whatever the data. */
#include "base/integer.h"
#include "ops/tensor.h"
#include "plan/plan.h"

enum { SAMPLE_SHARE = 16 };

/* A reduction's source as a tensor. */
typedef struct Source {
    Frame frame;
    AxisSet axes; /* that are reduced */
} Source;

static Source source_of(Graph *graph, const Node *node)
{
    const Map *maps[] = {graph_map(graph, node->map), graph_map(graph, node->other_map)};
    Shape shape = {0};
    AxisSet axes = 0;
    for (int next[2] = {0}; next[0] < maps[0]->rank || next[1] < maps[1]->rank;) {
        bool reduced = next[0] == maps[0]->rank ||
                       (next[1] < maps[1]->rank && maps[1]->axes[next[1]].stride > maps[0]->axes[next[0]].stride);
        axes |= (AxisSet)reduced << shape.rank;
        shape_append(graph->job, &shape, maps[reduced]->axes[next[reduced]++].size);
    }
    return (Source){frame_contiguous(graph, &shape), axes};
}

static bool is_applied(const Node *node, Primitive primitive)
{
    return node->kind == NODE_POINTWISE && node->primitive == primitive;
}

/* x - m, if the node sums its square; else NULL. */
static const Node *difference_of(const Graph *graph, const Node *node)
{
    if (node->kind != NODE_REDUCE || node->primitive != ADD || !is_floating(node->dtype))
        return NULL;
    const Node *product = graph_node(graph, node->operands[0]);
    if (!is_applied(product, MUL) || product->operands[0] != product->operands[1])
        return NULL;
    const Node *difference = graph_node(graph, product->operands[0]);
    return is_applied(difference, SUB) ? difference : NULL;
}

/* The node that `spread` broadcasts along the reduced axes; NONE if it is no such thing. */
static NodeId centre_of(Graph *graph, const Source *source, NodeId spread)
{
    const Node *node = graph_node(graph, spread);
    NodeId centre = node->kind == NODE_VIEW ? node->operands[0] : spread;
    Frame kept = frame_without(&source->frame, source->axes);
    Tensor held = frame_undefined(&kept, node->dtype);
    Map map = tensor_map(&held, &source->frame);
    bool fits = graph_node(graph, centre)->count == shape_count(&kept.shape) &&
                (node->count == 1 || (node->kind == NODE_VIEW && node->map == graph_add_map(graph, &map)));
    return fits ? centre : NONE;
}

/* Of the first elements of each result. It is exact where they are all equal, and finite. */
static Expr sample_mean(const Source *source, Expr x)
{
    Tensor sample = frame_result(&source->frame, x, type_of(x));
    int64_t share = SAMPLE_SHARE;
    for (int i = 0; i < sample.shape.rank; i++) {
        int64_t size = sample.shape.sizes[i], taken = source->axes >> i & 1 ? ceil_divide(size, share) : size;
        share = share * taken / size;
        sample.shape.sizes[i] = taken;
    }
    Frame frame = frame_contiguous(x.graph, &sample.shape);
    Expr mean = shifted_mean(&frame, source->axes, frame_read(&frame, &sample, sample.dtype));
    return only_if(is_finite(mean), mean);
}

enum { SQUARES = 1, DIFFERENCES };

/* The sum of (x - m)^2; or that of x - m, which is S1 + n (k - m) and so needs no total of its own. */
static NodeId add_about_sample(const Plan *plan, Graph *graph, Node node, int64_t mark)
{
    (void)plan;
    const Source source = source_of(graph, &node);
    const Node *difference = mark == SQUARES ? difference_of(graph, &node) : graph_node(graph, node.operands[0]);
    Expr x = {graph, difference->operands[0]}, centre = {graph, centre_of(graph, &source, difference->operands[1])};
    Expr estimate = sample_mean(&source, x), distance = sub(x, frame_spread(&source.frame, source.axes, estimate));
    Expr sum = frame_reduce(&source.frame, source.axes, ADD, distance);
    Expr count = known_integer(graph, type_of(x), frame_extent(&source.frame, source.axes));
    if (mark == DIFFERENCES)
        return mul_add(sub(estimate, centre), count, sum).id;
    Expr squares = frame_reduce(&source.frame, source.axes, ADD, square(distance)), shift = divide(sum, count);
    Expr about_mean = binary(MAX, mul_add(neg(shift), sum, squares), number(x, 0));
    Expr total = mul_add(square(sub(sub(centre, estimate), shift)), count, about_mean);
    return choose(is_finite(squares), total, add(squares, sub(centre, centre))).id;
}

/* Whether the centre waits for a reduction like this one, and x does not. */
static bool waits_for_centre(const Plan *plan, NodeId id, const NodeId *latest)
{
    Graph *graph = plan->graph;
    const Node *node = graph_node(graph, id), *difference = difference_of(graph, node);
    if (!difference || latest[difference->operands[1]] <= latest[difference->operands[0]] ||
        graph_node(graph, difference->operands[0])->count != difference->count)
        return false;
    const Node *earlier = graph_node(graph, latest[difference->operands[1]]);
    if (earlier->map != node->map || earlier->other_map != node->other_map || !reduction_is_split(plan, id) ||
        graph_map(graph, node->map)->rank + graph_map(graph, node->other_map)->rank > BZ_MAX_RANK)
        return false;
    Source source = source_of(graph, node);
    return centre_of(graph, &source, difference->operands[1]) != NONE;
}

/* Whether the reduction sums the distances of x from one number for each result, as a shifted mean does. */
static bool sums_distances(Graph *graph, const Node *node, NodeId x)
{
    const Node *difference = graph_node(graph, node->operands[0]);
    if (node->primitive != ADD || !is_applied(difference, SUB) || difference->operands[0] != x)
        return false;
    Source source = source_of(graph, node);
    return centre_of(graph, &source, difference->operands[1]) != NONE;
}

static int64_t mark_of(const Plan *plan, NodeId id, const void *marks)
{
    (void)plan;
    return ((const int *)marks)[id];
}

void fuse_variances(Plan *plan)
{
    Graph *graph = plan->graph;
    const NodeId *latest = latest_reductions(graph);
    int *marks = NEW(plan->job, int, graph_size(graph));
    for (NodeId id = 0; id < graph_size(graph); id++) {
        if (!waits_for_centre(plan, id, latest))
            continue;
        const Node *difference = difference_of(graph, graph_node(graph, id));
        NodeId earlier = latest[difference->operands[1]];
        marks[id] = SQUARES;
        if (sums_distances(graph, graph_node(graph, earlier), difference->operands[0]))
            marks[earlier] = DIFFERENCES;
    }
    rewrite_graph(plan, mark_of, marks, add_about_sample);
}
