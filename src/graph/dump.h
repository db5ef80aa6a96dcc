/* The graph as text, for people. */
#pragma once

#include "base/text.h"
#include "graph/graph.h"

/* A line for each node that is needed, and for each store. A map is its offset, then size:stride for each axis. */
void graph_dump(Text *text, const Graph *graph);
const char *buffer_name(const Graph *graph, int buffer);
