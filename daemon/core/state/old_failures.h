/* The failures that have left the rest of the history. Only other failures push them out, and those of the
 * user who has the most go first. A zeroed store is empty. */
#ifndef DAEMON_CORE_STATE_OLD_FAILURES_H
#define DAEMON_CORE_STATE_OLD_FAILURES_H

#include <stdbool.h>

#include "view.pb-c.h"

/* A failure makes up to three events if it takes one member: the exclusion, the group's end and the lost
 * time. Every snapshot packs them all, which is what keeps the bounds from being higher. */
enum { OLD_FAILURES_PER_USER_MAX = 32768, OLD_FAILURES_MAX = 65536 };

struct user_failures {
    uint32_t uid;
    Rg__Event **events; /* oldest first, and at least one */
    size_t count;
    size_t dropped; /* the allocation begins so many places before events */
};

struct old_failures {
    struct user_failures *users;
    size_t user_count;
    size_t count; /* of all users' events */
};

/* An exclusion, a failed group, or time that was lost other than by plan. */
bool event_is_failure(const Rg__Event *event);

/* Takes over the event. It is dropped unless it is a failure, and newer than the user's others. */
void old_failures_add(struct old_failures *failures, Rg__Event *event);

void old_failures_free(struct old_failures *failures);

#endif
