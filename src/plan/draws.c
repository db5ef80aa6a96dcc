/* In eager PyTorch's layout the four words of a Philox block go to elements that lie a card's threads apart, so a walk
 * in order makes each block four times. A reduction of a whole tensor is free to take those elements together. */
#include "ops/expr.h"
#include "plan/plan.h"

enum {
    BLOCK_WORDS = 4,
    FEWEST_ROUNDS = 4, /* of all the threads' blocks: the elements left over need launches of their own */
    UNDEALT = -1
};

/* How far apart the elements are that share a block; UNDEALT for words in their own order; 0 for any other value. */
static int64_t period_of(const Graph *graph, const Node *node, const int64_t *periods)
{
    if (node->kind == NODE_RANDOM)
        return UNDEALT;
    int64_t period = 0;
    for (int i = 0; node->kind == NODE_POINTWISE && i < 3 && node->operands[i] != NONE; i++)
        period = period > 0 || !periods[node->operands[i]] ? period : periods[node->operands[i]];
    if (node->kind != NODE_VIEW)
        return period;
    const Map *map = graph_map(graph, node->map);
    period = periods[node->operands[0]];
    if (period == UNDEALT && map->rank == 2 && map->axes[0].stride == 1 && map->axes[1].stride >= map->axes[0].size)
        return map->axes[1].size;
    return period == UNDEALT || map_is_identity(map) ? period : 0;
}

static Expr reduce_view(Graph *graph, const Node *node, const Map *map)
{
    Map one = {0}, all = map_line(map_count(map), 1, 0);
    return (Expr){graph, graph_reduce(graph, node->primitive, graph_view(graph, node->operands[0], map), &one, &all)};
}

static NodeId add_by_blocks(const Plan *plan, Graph *graph, Node node, int64_t period)
{
    (void)plan;
    int64_t count = map_count(graph_map(graph, node.other_map)), round = BLOCK_WORDS * period;
    Map blocks = map_line(count / round, round, 0), rest = map_line(count % round, 1, count - count % round);
    map_append(&blocks, period, 1);
    map_append(&blocks, BLOCK_WORDS, period);
    Expr most = reduce_view(graph, &node, &blocks);
    return (count % round ? binary(node.primitive, most, reduce_view(graph, &node, &rest)) : most).id;
}

static int64_t period_reduced(const Plan *plan, NodeId id, const void *periods)
{
    const Node *node = graph_node(plan->graph, id);
    int64_t period = node->kind == NODE_REDUCE && node->count == 1 ? ((const int64_t *)periods)[node->operands[0]] : 0;
    bool pays =
        period > 0 && map_count(graph_map(plan->graph, node->other_map)) / period / BLOCK_WORDS >= FEWEST_ROUNDS;
    return pays ? period : 0;
}

void gather_draws(Plan *plan)
{
    const Graph *graph = plan->graph;
    int64_t *periods = NEW(plan->job, int64_t, graph_size(graph));
    for (NodeId id = 0; id < graph_size(graph); id++)
        periods[id] = period_of(graph, graph_node(graph, id), periods);
    rewrite_graph(plan, period_reduced, periods, add_by_blocks);
}
