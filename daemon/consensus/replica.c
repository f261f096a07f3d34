/* A voter's life cycle, and what it tells the operator on the way. */
#include <assert.h>
#include <stdarg.h>
#include <stdio.h>

#include "daemon/consensus/internal.h"
#include "proto/transitions.h"

/* A voter never leaves its cluster. One that has been replaced keeps running, and is no longer heard
 * unless it is added again. */
static const state_set replica_transitions[] = {
    /* It finds a cluster on its disk, makes one or is let into one; or it hears of one that lacks its id. */
    [REPLICA_BOOTSTRAPPING] = TO(REPLICA_JOINED) | TO(REPLICA_OUTSIDE_CLUSTER),
    /* The leader adds it, or all the initial voters are wiped and begin anew. */
    [REPLICA_OUTSIDE_CLUSTER] = TO(REPLICA_JOINED),
    /* An advance starts libraft. */
    [REPLICA_JOINED] = TO(REPLICA_RUNNING),
    /* libraft takes a snapshot from the leader. */
    [REPLICA_RUNNING] = TO(REPLICA_INSTALLING_SNAPSHOT),
    /* The disk has stored that snapshot. */
    [REPLICA_INSTALLING_SNAPSHOT] = TO(REPLICA_RUNNING),
};

void replica_set_state(struct replica *replica, enum replica_state next)
{
    assert(TRANSITION_IS_ALLOWED(replica_transitions, replica->state, next));
    replica->state = next;
}

bool replica_runs_raft(const struct replica *replica)
{
    return replica->state == REPLICA_RUNNING || replica->state == REPLICA_INSTALLING_SNAPSHOT;
}

void replica_notice_once(struct replica *replica, enum replica_notice notice, const char *format, ...)
{
    if (replica->has_noticed[notice])
        return;
    replica->has_noticed[notice] = true;
    char text[2 * TEXT_BYTES_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    bool is_trouble = notice != NOTICE_NOT_YET_A_VOTER;
    replica->listener->notice(replica->listener->context, is_trouble, text);
}
