/* Probes the paths between a group's nodes, in rounds. In each, a node opens a connection to a bounded number
 * of others, so a round's cost grows as the number of nodes does.
 *
 * The first round only gathers the nodes' addresses. In the second, each tries the nodes that are a power of
 * two further in rank, which are its neighbours in rings and trees. Later ones go through all the rest. A
 * path that has failed is tried again in the next round, from both ends. */
#ifndef DAEMON_CORE_COORDINATOR_DETECTION_PATH_SEARCH_H
#define DAEMON_CORE_COORDINATOR_DETECTION_PATH_SEARCH_H

#include "daemon/core/coordinator/model/group_state.h"
#include "daemon/core/coordinator/planner/path_cover.h"

struct probe_target {
    uint32_t node;   /* its index in the group */
    bool is_suspect; /* the path had failed in the round before, from one end or the other */
    bool has_failed;
};

struct probing_node {
    char address[ADDRESS_BYTES_MAX + 1]; /* empty until it is known */
    bool has_answered;                   /* in the latest round */
    bool has_moved;                      /* likewise: to another address, so it was tried at a wrong one */
    struct probe_target targets[PROBE_TARGETS_MAX];
    uint32_t target_count;
};

struct path_search {
    uint32_t round_count; /* of those that have begun */
    uint64_t id;          /* of the latest */
    uint64_t began_us;    /* likewise */
    bool is_open;         /* its answers are coming in */
    size_t answer_count;
    bool has_reached;            /* some probe has passed */
    bool has_failures;           /* in the latest round, once it is closed */
    struct probing_node nodes[]; /* as the group's */
};

/* The caller frees it. */
struct path_search *path_search_create(const struct group_state *group);

void path_search_begin_round(struct coordinator *coordinator, const struct group_state *group,
                             struct path_search *search);

/* Returns whether this was the last answer that the round waited for. */
bool path_search_receive(const struct group_state *group, struct path_search *search,
                         const struct group_node *node, const Rg__Probe *answer);

/* Keeps a failure only if the node that was tried has answered too, and was listening at that address. */
void path_search_close_round(const struct group_state *group, struct path_search *search);

/* The paths that have failed in the last two rounds. A cut fails a connection from either end, since that
 * needs packets to pass both ways. A firewall may fail it from one end only, which counts with takes_one_way.
 * The caller frees the list. */
struct broken_path *path_search_list_broken(const struct group_state *group, const struct path_search *search,
                                            bool takes_one_way, size_t *count);

#endif
