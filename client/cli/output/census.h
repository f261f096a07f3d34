/* Counts and names the nodes of each kind. */
#ifndef CLIENT_CLI_OUTPUT_CENSUS_H
#define CLIENT_CLI_OUTPUT_CENSUS_H

#include <stdbool.h>

#include "client.pb-c.h"
#include "client/cli/output/phrase.h"

/* The worst first. A node can be of several. */
enum node_kind { NODE_LOST, NODE_DOWN, NODE_WITH_FAILED_GPU, NODE_DRAINED, NODE_HEALTHY };

bool node_is(const Rg__NodeStatus *node, enum node_kind kind);

/* "3 nodes, gpu[01-03]", or an empty phrase if there are none. */
struct phrase census_of(const Rg__Nodes *nodes, enum node_kind kind);

struct quorum {
    size_t voters, up, needed;
};

struct quorum census_of_voters(const Rg__Nodes *nodes);

/* "2 of 3 voters up, 2 needed; it would NOT survive another loss" */
struct phrase phrase_quorum(struct quorum quorum);

#endif
