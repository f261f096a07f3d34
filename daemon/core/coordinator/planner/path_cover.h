/* The nodes without which no broken path is left: a vertex cover. The least one is NP-hard to find. This
 * finds it for the faults that networks have: single links, nodes that miss several others, and a split. */
#ifndef DAEMON_CORE_COORDINATOR_PLANNER_PATH_COVER_H
#define DAEMON_CORE_COORDINATOR_PLANNER_PATH_COVER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Indices of two different nodes. */
struct broken_path {
    uint32_t ends[2];
};

struct cover_node {
    bool is_new;    /* it has only newcomers, which go before any other */
    uint64_t worth; /* of two nodes that mend as much, the one with less goes */
};

/* Fills is_going, which is by node. A path must be listed only once. */
void path_cover_choose(const struct cover_node *nodes, size_t node_count, const struct broken_path *paths,
                       size_t path_count, bool *is_going);

#endif
