/* uint32 and uint64. Kernels move them, choose between them and take their bits, but compute on signed types alone. So
 * the graph's constructors write all else that is done with them as formulas on their bits. */
#pragma once

#include "graph/graph.h"

static inline bool is_held_as_signed(DType dtype)
{
    return dtype == U32 || dtype == U64;
}

/* The bits as a signed value. If `ordered`, the top one is turned over, so that the values keep their order. */
NodeId unsigned_to_signed(Graph *graph, NodeId source, bool ordered);
NodeId unsigned_from_signed(Graph *graph, NodeId source, bool ordered);
