/* A program with its inputs bound: fifteen kinds of node, each a flat array of known type and length.
 *
 * Nodes have no shape. A tensor's elements are in the order that eager PyTorch would store them in, so reshaping and
 * permuting cost nothing, and a VIEW appears only where an op reads in another order. A node of one element reads the
 * same at every index. Operands precede their users, and the constructors fold and deduplicate. */
#pragma once

#include "base/intern.h"
#include "base/primitive.h"
#include "graph/fault.h"
#include "graph/map.h"

typedef int32_t NodeId;

typedef enum NodeKind {
    NODE_CONSTANT,  /* detail: the value's bits */
    NODE_SCALAR,    /* detail: a slot of the call */
    NODE_LOAD,      /* detail: a buffer */
    NODE_IOTA,      /* its own index */
    NODE_POINTWISE, /* detail: a CHECK's fault_origin */
    NODE_VIEW,      /* source[map(i)] */
    NODE_OVERLAY,   /* operands: piece, base. The base, with piece[j] at map(j). No base: undefined elsewhere */
    NODE_GATHER,    /* operands: source, index. source[map(i) + other_map(index[i])], the index clamped */
    NODE_REDUCE,    /* sources[map(i) + other_map(j)] over j (combiner.h). detail: 0, or how many j make one part */
    NODE_FIELD,     /* operand: a reduction or scan of tuples, which is its own field 0. detail: which other */
    NODE_RANDOM,    /* operands: seed, counter. Word i % detail of subsequence i / detail */
    NODE_SCAN,      /* as a reduction, in parts too, with a result at each j (scan.h). primitive: which join */
    NODE_SORT,      /* its rows are a reduction's (indexed.h). detail: the bits that count */
    NODE_SCATTER,   /* operands: values, index, base (indexed.h). detail: the width */
    NODE_EXTERN     /* has no value, and only marks a place in the order. detail: which Extern */
} NodeKind;

/* When a node's value is known. A pointwise node has the latest tier of its operands. */
typedef enum Tier {
    TIER_LITERAL,  /* in the program's text: compiled into kernels */
    TIER_ARGUMENT, /* once sizes are bound: passed to kernels */
    TIER_HOST,     /* at each call: computed on the host, then passed */
    TIER_DEVICE
} Tier;

/* A node's flags, beside those of an approximation. */
enum {
    ROUNDING = 8,   /* the cast that ends an op, which the option `relaxed` looks through */
    BY_COLUMN = 16, /* a reduction in parts whose results lie part by part, not result by result */
    COVERING = 32,  /* a view that, with the view beneath it, reads every element */
    STEADY = 64,    /* a gather whose index mostly counts up with its own, as a padding's does */
    CONTRACTS = 128 /* a matrix product's sum: neighbouring results share a factor, and its terms are not rounded */
};

typedef struct Node {
    uint8_t kind, dtype, primitive, flags;
    NodeId operands[3]; /* NONE after the last */
    int32_t map, other_map;
    int64_t count, detail;
} Node;

/* Of a reduction's or a scan's tuples; 1 for any other node. */
static inline int node_fields(const Node *node)
{
    bool joins = node->kind == NODE_REDUCE || node->kind == NODE_SCAN;
    return 1 + (joins && node->operands[1] != NONE) + (joins && node->operands[2] != NONE);
}

/* Whether it joins or moves elements in a way that no formula at one index can, and so is never inlined. */
static inline bool node_is_collective(const Node *node)
{
    return node->kind == NODE_REDUCE || node->kind == NODE_FIELD || node->kind == NODE_SCAN ||
           node->kind == NODE_SORT || node->kind == NODE_SCATTER;
}

enum { THIN_ROWS = 16 }; /* of a product that memory bounds */

static inline bool node_is_product(const Node *node)
{
    return node->kind == NODE_REDUCE && node->flags & CONTRACTS;
}

/* Where a hand-written schedule wants a value. The last is a cut of the planner's own (fusion/layout.c). */
typedef enum Placement { ANYWHERE, CUT, INLINED, STAGED, LAID_OUT } Placement;

/* A hand-written schedule, as text (schedule/directions.c). */
typedef struct Direction {
    NodeId node;
    int statement;
    const char *text;
    MapAxis across; /* the tensor's second fastest axis, as a digit of its flat index */
} Direction;

/* What is known of a node beside its identity. */
typedef struct NodeNote {
    Tier tier;
    Number value;  /* in this call, for all tiers but the device's */
    int statement; /* that first made it */
    const char *name;
    bool pinned;   /* its value decided a shape or a branch */
    bool boundary; /* the result of an op */
    bool directed; /* it has directions */
    bool steered;  /* it may be in a kernel whose loops are given by hand, and so must stay as it is written */
    bool whole;    /* if it is a reduction, it must not be split */
    Placement placement;
    int kept_in; /* while binding: the buffer that holds it for an extern call, plus 1 */
} NodeNote;

typedef enum BufferKind { BUFFER_INPUT, BUFFER_OUTPUT, BUFFER_TEMPORARY } BufferKind;

typedef struct Buffer {
    BufferKind kind;
    int slot;            /* an input's argument; an output's first result */
    int64_t byte_offset; /* of an input's lowest address, from that argument's first element */
    int64_t bytes;
    bool aligned; /* to 16 bytes */
    const char *name;
    /* Extern calls, by their number plus 1. An input is a new buffer, in the same memory, after each that awaits it. */
    int made_by;    /* after which it has its contents */
    int awaited_by; /* for which an input's stores must be done */
    bool adopted;   /* a callback allocates it */
    bool apart;     /* it has its own allocation, from its first step to its last */
} Buffer;

/* buffer[map(i)] = node[i]. Stores to inputs take effect after every load. */
typedef struct Store {
    NodeId node;
    int buffer, map;
} Store;

/* Work that others do: a library's product, or the caller's callback. It meets the nodes through buffers alone: its
 * operands are stored, and its results are loaded. */
typedef struct Extern {
    NodeId node; /* what it reads comes before, and what loads its results after */
    IntList reads, makes;
    bool is_callback;              /* those keep their order, and must not see memory that is used again */
    bool draws;                    /* later draws wait for it */
    const struct Routine *routine; /* ops/routine.h */
} Extern;

/* The slots of a call that no argument fills. Argument k has slots FIRST_SLOT + 2k and, if complex, the next. */
enum { SEED_SLOT, OFFSET_SLOT, FIRST_SLOT };

/* The options that change what a program means. */
typedef struct Semantics {
    bool relaxed;
    bool default_float64;                  /* in place of float32 */
    bool float8_nan;                       /* a cast to float8_e4m3fn that overflows gives NaN, and does not saturate */
    bool tf32_products, tf32_convolutions; /* a GPU's libraries may round float32 operands to 11 bits */
} Semantics;

typedef struct Graph {
    Job *job;
    Interner nodes, maps;
    LIST(NodeNote) notes;
    LIST(Buffer) buffers;
    LIST(Store) stores;
    LIST(Extern) externs;
    LIST(Direction) directions;
    LIST(const struct Formula *) joins; /* of its scans */
    Semantics semantics;
    int statement; /* for the nodes being made */
    uint8_t flags; /* likewise */
} Graph;

static inline int graph_size(const Graph *graph)
{
    return graph->notes.count;
}

static inline const Node *graph_node(const Graph *graph, NodeId id)
{
    return interned(&graph->nodes, id);
}

/* The node itself; for a field, the reduction or scan that it belongs to. */
static inline const Node *graph_owner(const Graph *graph, NodeId id)
{
    const Node *node = graph_node(graph, id);
    return node->kind == NODE_FIELD ? graph_node(graph, node->operands[0]) : node;
}

static inline NodeNote *graph_note(const Graph *graph, NodeId id)
{
    return &graph->notes.items[id];
}

static inline DType graph_dtype(const Graph *graph, NodeId id)
{
    return (DType)graph_node(graph, id)->dtype;
}

/* Only the axes in use may be read: copy one with graph_map_copy. */
static inline const Map *graph_map(const Graph *graph, int map)
{
    return interned(&graph->maps, map);
}

Map graph_map_copy(const Graph *graph, int map);
int graph_add_map(Graph *graph, const Map *map);
int graph_add_buffer(Graph *graph, Buffer buffer);
void graph_add_store(Graph *graph, NodeId node, int buffer, const Map *map);
/* With no operands and no maps. */
Node node_blank(NodeKind kind, DType dtype, int64_t count);
/* Adds a node as it stands. */
NodeId graph_add(Graph *graph, Node node, Tier tier, Number value);
/* The same for a pointwise node, but that it finds its own count and tier, and is folded if it can be. */
NodeId graph_add_pointwise(Graph *graph, Node node);

NodeId graph_constant(Graph *graph, DType dtype, Number value, Tier tier);
NodeId graph_scalar(Graph *graph, DType dtype, int slot, Number value);
NodeId graph_load(Graph *graph, DType dtype, int buffer);
NodeId graph_iota(Graph *graph, DType dtype, int64_t count);
NodeId graph_cast(Graph *graph, NodeId source, DType dtype);
NodeId graph_bitcast(Graph *graph, NodeId source, DType dtype);
/* The cast of an op's result to its storage type. */
NodeId graph_round(Graph *graph, NodeId source, DType dtype);
/* Any primitive but the casts and CHECK. Unused operands are NONE. */
NodeId graph_apply(Graph *graph, Primitive primitive, NodeId a, NodeId b, NodeId c);
/* Fails at once if `bad` is already known to hold. `culprit` and `bound` are a bad index and its limit; else NONE. */
NodeId graph_check(Graph *graph, NodeId value, NodeId bad, Fault fault, NodeId culprit, int64_t bound);
NodeId graph_view(Graph *graph, NodeId source, const Map *map);
/* The map must be nested. */
NodeId graph_overlay(Graph *graph, NodeId base, int64_t count, NodeId piece, const Map *map);
/* `along` has one axis at most. */
NodeId graph_gather(Graph *graph, NodeId source, const Map *map, NodeId index, const Map *along);
/* `kept` and `reduced` together cover the source once, and have no offset. */
NodeId graph_reduce(Graph *graph, Primitive primitive, NodeId source, const Map *kept, const Map *reduced);
/* `counter` is the offset in blocks of four words; `words` is a multiple of four. */
NodeId graph_random(Graph *graph, NodeId seed, NodeId counter, int64_t subsequences, int64_t words);

/* The value of a node that is not the device's. The plan then holds only for calls that agree on it. */
Number graph_pin(Graph *graph, NodeId id);
/* For each node, whether a store needs it. Every extern call, and every CHECK on the host, counts as needed. */
bool *graph_live(const Graph *graph);
/* For each node, how many extern calls come before it. */
const int *graph_stretches(const Graph *graph);
