/* The replicated state. It is a function of the committed entries alone, so every voter has the same, and any
 * of them can take over as the coordinator. A zeroed state is empty. */
#ifndef DAEMON_CORE_STATE_STATE_H
#define DAEMON_CORE_STATE_STATE_H

#include <stdbool.h>
#include <sys/queue.h>

#include "daemon/core/state/drains.h"
#include "daemon/core/state/history.h"
#include "daemon/core/state/marks.h"
#include "daemon/core/state/planned_changes.h"
#include "daemon/core/state/quarantines.h"
#include "log.pb-c.h"

/* A daemon stops at an entry or a snapshot that needs a higher version, since it would misread it. */
enum { STATE_VERSION = 2 };

/* What an entry or a snapshot needs if it has a group with these settings. Others need no more than the first
 * version, so that a cluster can go back to an earlier release. */
static inline uint32_t state_version_needed(const Rg__Settings *settings)
{
    return settings->buddies ? 2 : 0;
}

/* A group that has formed and has neither ended nor failed. */
struct stored_group {
    LIST_ENTRY(stored_group) link;
    Rg__View *view;           /* the latest, and whole */
    int64_t view_time_us;     /* when that was proposed, since 1970 */
    uint64_t first_event;     /* earlier events under this name belong to an earlier group */
    uint32_t recovered_epoch; /* of the latest view whose recovery is in the history */
    uint32_t lost_time_epoch; /* in which its latest lost time ended */
    bool is_restartable;      /* the history has said that a member allows a restart */
    struct planned_changes changes;
};

struct replicated_state {
    uint64_t entries; /* committed so far, also those that changed nothing else */
    LIST_HEAD(, stored_group) groups;
    struct history history;
    struct marks marks;
    struct drains drains;
    struct quarantines quarantines;
};

/* Returns false, and only counts the entry, if it is malformed or does not follow from the state: a view that
 * is not the next of its group, a recovery or a wait of another epoch, or a mark that is not taken. A deposed
 * coordinator's late proposals end here. */
bool state_apply(struct replicated_state *state, const Rg__Entry *entry);

/* Each gives NULL if there is no such group. */
struct stored_group *state_find(const struct replicated_state *state, uint64_t id);
struct stored_group *state_find_named(const struct replicated_state *state, uint32_t uid, const char *name);

/* A walk back through the events of one group, which ends with NULL. */
Rg__Event *state_newest_event_of(const struct history *history, const struct stored_group *group);
Rg__Event *state_earlier_event_of(const struct history *history, const struct stored_group *group,
                                  const Rg__Event *event);

void state_free(struct replicated_state *state);

#endif
