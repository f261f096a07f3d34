/* The coordinator's own record, which each of its parts is handed. */
#ifndef DAEMON_CORE_COORDINATOR_MODEL_CONTEXT_H
#define DAEMON_CORE_COORDINATOR_MODEL_CONTEXT_H

#include <sys/queue.h>

#include "daemon/core/coordinator/coordinator.h"

#define COORDINATOR_IS_SHORT_TEXT "the coordinating daemon is short of memory"

/* Beside each part stands the file that writes it. */
struct coordinator {
    struct coordinator_inputs inputs;
    struct coordinator_effects effects;
    struct moment now; /* of the event that is being handled */

    /* detection/node_loss.c: silence before this is evidence of nothing. */
    uint64_t listening_since_us;

    LIST_HEAD(, group_state) groups;             /* groups.c: one for each group of the replicated state */
    LIST_HEAD(, forming_group) forming_groups;   /* admission/founders.c */
    TAILQ_HEAD(, spare) spares;                  /* admission/spares.c: by arrival */
    TAILQ_HEAD(, queued_change) change_requests; /* changes/requests.c: by arrival */
    size_t change_request_count;                 /* likewise */
    TAILQ_HEAD(, queued_query) queued_queries;   /* queries/queries.c: by arrival */
    LIST_HEAD(, event_watcher) event_watchers;   /* queries/events.c */

    /* admission/node_failures.c: a failure that is watched for a while, to see whether it is that node's
     * alone. */
    struct watched_failure {
        char node[NAME_BYTES_MAX + 1]; /* empty if there is none */
        Rg__Rule rule;
        struct moment since;
        uint64_t node_heard_us; /* when the node had last been heard */
        bool is_excused;
        uint32_t uids[FAILURE_USERS_MAX];
        size_t uid_count;
    } watched_failure;

    /* queries/voter_replacement.c: the client that waits for a voter to be replaced. */
    struct {
        char node[NAME_BYTES_MAX + 1]; /* empty if there is none */
        uint64_t session_id;
    } replacement_asker;
};

/* When a stored wall time was, on this node's monotonic clock. It is by another node's clock if the
 * coordinator has changed, and counts as now if it makes no sense here. */
static inline uint64_t monotonic_us_of(int64_t wall_us, struct moment now)
{
    uint64_t age_us = (uint64_t)now.wall_us - (uint64_t)wall_us;
    return age_us < now.us ? now.us - age_us : now.us;
}

static inline uint64_t ms_elapsed_since(const struct coordinator *coordinator, uint64_t since_us)
{
    if (since_us > coordinator->now.us)
        return 0;
    return (coordinator->now.us - since_us) / 1000;
}

/* For a group that is not in the replicated state. The group is over, unless it is younger than the state:
 * this coordinator has then been deposed, and has yet to hear of it. */
static inline bool missing_group_is_over(const struct coordinator *coordinator, const Rg__ViewRef *view_ref)
{
    const Rg__Origin *origin = view_ref->origin;
    if (!origin || origin->cluster != coordinator->inputs.cluster)
        return true;
    return origin->entries <= coordinator->inputs.state->entries;
}

#endif
