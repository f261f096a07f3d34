/* The cluster in numbers, as its coordinator sees it at one moment. The metrics are written from this. */
#ifndef DAEMON_CORE_COORDINATOR_CLUSTER_H
#define DAEMON_CORE_COORDINATOR_CLUSTER_H

#include "client.pb-c.h"
#include "daemon/core/state/quarantines.h"

enum {
    LISTED_GROUPS_MAX = 256,
    GROUP_STATES = RG__GROUP_STATUS__STATE__WAITING + 1,
    NODE_STATES = RG__NODE_STATUS__STATE__LOST + 1,
};

enum group_figure {
    FIGURE_MEMBERS,
    FIGURE_EPOCH,
    FIGURE_STEP,
    FIGURE_STRAGGLERS,
    FIGURE_STALL_MS,
    FIGURE_COUNT
};

struct group_figures {
    uint32_t uid;
    const char *name; /* borrowed from the replicated state */
    uint64_t figures[FIGURE_COUNT];
};

struct cluster_figures {
    uint64_t nodes[NODE_STATES];   /* by Rg__NodeStatus__State */
    uint64_t voters[NODE_STATES];  /* likewise */
    uint64_t groups[GROUP_STATES]; /* by Rg__GroupStatus__State */
    uint64_t drained_nodes, failed_gpus;
    const Rg__NodeRecord *quarantined[QUARANTINED_MAX]; /* borrowed from the replicated state */
    size_t quarantined_count;
    uint64_t members, spares, stragglers; /* over all groups */
    uint64_t stalled_groups, longest_stall_ms;

    /* The formed groups that have figures of their own, and the count of those past the bound. */
    struct group_figures listed[LISTED_GROUPS_MAX];
    size_t listed_count, unlisted_count;
};

struct coordinator;

/* The result must be zeroed before the call. */
void cluster_figures_take(const struct coordinator *coordinator, struct cluster_figures *figures);

#endif
