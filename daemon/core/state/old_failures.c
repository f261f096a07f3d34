#include "daemon/core/state/old_failures.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/core/base.h"

/* A user's array grows, and is moved up, once in this many events. One view can add thousands. */
enum { BATCH = 256 };

bool event_is_failure(const Rg__Event *event)
{
    if (event->kind == RG__EVENT__KIND__LOST_TIME)
        return event->lost_time && !event->lost_time->is_planned;
    if (event->note) /* it explains the exclusions around it */
        return event->note->kind == RG__TASK_NOTE__KIND__SIGNALLED;
    return event->kind == RG__EVENT__KIND__EXCLUDED || event->kind == RG__EVENT__KIND__FAILED;
}

static Rg__Event **allocation_of(const struct user_failures *user)
{
    return user->dropped ? user->events - user->dropped : user->events;
}

static struct user_failures *find_or_add_user(struct old_failures *failures, uint32_t uid)
{
    for (size_t i = 0; i < failures->user_count; i++)
        if (failures->users[i].uid == uid)
            return &failures->users[i];
    failures->users = reallocate(failures->users, failures->user_count + 1, sizeof *failures->users);
    failures->users[failures->user_count] = (struct user_failures){.uid = uid};
    return &failures->users[failures->user_count++];
}

/* Of several, the one whose first failure is the oldest. */
static struct user_failures *user_with_the_most(const struct old_failures *failures)
{
    struct user_failures *most = &failures->users[0];
    for (size_t i = 1; i < failures->user_count; i++) {
        struct user_failures *user = &failures->users[i];
        if (user->count > most->count ||
            (user->count == most->count && user->events[0]->sequence < most->events[0]->sequence))
            most = user;
    }
    return most;
}

static void drop_oldest(struct old_failures *failures, struct user_failures *user)
{
    assert(user->count > 0);
    Rg__Event **allocation = allocation_of(user);
    message_free(user->events[0]);
    user->events++;
    user->dropped++;
    user->count--;
    failures->count--;
    if (user->count == 0) {
        free(allocation);
        *user = failures->users[--failures->user_count];
    } else if (user->dropped == BATCH) {
        memmove(allocation, user->events, user->count * sizeof(Rg__Event *));
        user->events = reallocate(allocation, user->count + BATCH, sizeof(Rg__Event *));
        user->dropped = 0;
    }
}

static void append(struct user_failures *user, Rg__Event *event)
{
    size_t used = user->dropped + user->count;
    if (used % BATCH == 0) {
        Rg__Event **allocation = reallocate(allocation_of(user), used + BATCH, sizeof(Rg__Event *));
        user->events = allocation + user->dropped;
    }
    user->events[user->count++] = event;
}

void old_failures_add(struct old_failures *failures, Rg__Event *event)
{
    struct user_failures *user = event_is_failure(event) ? find_or_add_user(failures, event->uid) : NULL;
    if (!user || (user->count > 0 && event->sequence <= user->events[user->count - 1]->sequence)) {
        message_free(event);
        return;
    }
    event->is_old_failure = true;
    append(user, event);
    failures->count++;
    if (user->count > OLD_FAILURES_PER_USER_MAX)
        drop_oldest(failures, user);
    else if (failures->count > OLD_FAILURES_MAX)
        drop_oldest(failures, user_with_the_most(failures));
}

void old_failures_free(struct old_failures *failures)
{
    for (size_t i = 0; i < failures->user_count; i++) {
        for (size_t j = 0; j < failures->users[i].count; j++)
            message_free(failures->users[i].events[j]);
        free(allocation_of(&failures->users[i]));
    }
    free(failures->users);
    *failures = (struct old_failures){0};
}
