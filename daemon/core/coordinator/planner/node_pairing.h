/* The first half of the choice of buddies: how many copies go from which node to which. Two nodes of one size
 * keep each other's, which makes the fewest pairs of nodes fatal. The rest share theirs out among as few
 * nodes as it takes. */
#ifndef DAEMON_CORE_COORDINATOR_PLANNER_NODE_PAIRING_H
#define DAEMON_CORE_COORDINATOR_PLANNER_NODE_PAIRING_H

#include <stddef.h>

/* Nodes are named by their index in an array of these. */
struct pairing_node {
    int size;    /* its number of members */
    int unit;    /* of its first member; -1 if units do not matter */
    int partner; /* a node of its size with which it is to go on exchanging all copies; or -1 */
};

struct copy_flow {
    int from, to; /* the same only for a node with more members than all others together */
    int count;
};

struct copy_flows {
    struct copy_flow *list; /* by from, and then by to */
    size_t count;
};

/* For two nodes or more. As many copies go to each node as come from it. The caller frees the list. */
struct copy_flows node_pairing_plan(const struct pairing_node *nodes, int node_count);

/* NULL if no copy goes this way. */
struct copy_flow *copy_flows_find(struct copy_flows flows, int from, int to);

#endif
