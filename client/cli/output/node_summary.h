/* Counts and names the nodes in each condition, and the voters. */
#ifndef CLIENT_CLI_OUTPUT_NODE_SUMMARY_H
#define CLIENT_CLI_OUTPUT_NODE_SUMMARY_H

#include <stdbool.h>
#include <stddef.h>

#include "client.pb-c.h"
#include "client/cli/output/fixed_text.h"

/* The worst first. A node can be in several. */
enum node_condition {
    NODE_LOST, /* out of touch for long enough to have lost its members */
    NODE_DOWN, /* out of touch, but not yet lost */
    NODE_QUARANTINED,
    NODE_WITH_FAILED_GPU,
    NODE_DEGRADED,
    NODE_DRAINED,
    NODE_HEALTHY, /* none of the above */
};

bool node_is(const Rg__NodeStatus *node, enum node_condition condition);

/* "3 nodes, gpu[01-03]", or an empty text if there are none. */
struct fixed_text summarize_nodes(const Rg__Nodes *nodes, enum node_condition condition);

struct quorum_count {
    size_t voters;
    size_t up;     /* of the voters */
    size_t needed; /* for a quorum */
};

struct quorum_count count_voters(const Rg__Nodes *nodes);

/* "2 of 3 voters up, 2 needed; it would NOT survive another loss" */
struct fixed_text describe_quorum(struct quorum_count quorum);

#endif
