/* The lock, how threads wait for news and wake each other, and how the application ends a wait.
 *
 * The application's threads sleep on a futex event in the page, and not on a condition variable, so that the
 * daemon can wake a vote without going through the link thread. */
#include "client/lib/clock.h"
#include "client/lib/group.h"

#define NO_DEADLINE UINT64_MAX

/* Each thread polls for itself, since Python, for one, sees a signal only on its main thread. */
static _Thread_local uint64_t next_poll_us;

/* The group whose options.cancelled this thread is in, or NULL. */
static _Thread_local const regroup_group *polling_group;

/* Waking. */

static void update_poll_flags(regroup_group *group)
{
    const struct member *member = &group->member;
    bool is_out = member_is_out(member);

    bool has_news_for_begin = group->built || member_round(member)->wants_view;
    bool can_begin = has_news_for_begin && member_readiness(member).result == REGROUP_OK;
    poll_flag_set(&group->view_ready, is_out || can_begin);

    /* A fence is left out of this: no thread learns of one, and a view follows it. */
    bool view_has_changed = !member_is_in_epoch(member, member_round(member)->epoch);
    poll_flag_set(&group->step_over, is_out || view_has_changed);

    uint32_t building_epoch = group->builder.epoch;
    poll_flag_set(&group->build_cancelled,
                  building_epoch != 0 && member_build_is_cancelled(member, building_epoch));

    transfers_update_wakeup(group);
}

/* So that an ordinary step never wakes the builder. */
static bool builder_has_news(const regroup_group *group)
{
    const struct member *member = &group->member;
    return member_is_out(member) || group->builder.epoch != 0 || member_build_is_due(member) ||
           member_abort_is_held_up(member) || member_stop_is_due(member) || member_probe_is_due(member) ||
           member_freeing_is_due(member) || group->listed.freeing_count > 0;
}

/* The events that have been signalled and have sleepers to wake. Each may be NULL. */
struct pending_wakeups {
    struct futex_event *builder;
    struct futex_event *application;
};

static struct pending_wakeups signal_news(regroup_group *group)
{
    update_poll_flags(group);
    struct pending_wakeups pending = {0};
    if (builder_has_news(group) && futex_event_signal(&group->builder.wakeup))
        pending.builder = &group->builder.wakeup;
    if (futex_event_signal(&group->page->wakeup))
        pending.application = &group->page->wakeup;
    return pending;
}

static void wake(struct pending_wakeups pending)
{
    if (pending.builder)
        futex_event_wake(pending.builder);
    if (pending.application)
        futex_event_wake(pending.application);
}

void group_announce(regroup_group *group)
{
    wake(signal_news(group));
}

void group_lock(regroup_group *group)
{
    pthread_mutex_lock(&group->lock);
}

void group_unlock_quietly(regroup_group *group)
{
    pthread_mutex_unlock(&group->lock);
}

void group_unlock(regroup_group *group)
{
    struct pending_wakeups pending = signal_news(group);
    /* A thread that was woken before the unlock would find the lock taken, and go back to sleep. */
    pthread_mutex_unlock(&group->lock);
    wake(pending);
}

/* A thread of the application counts as a waiter while it is inside a call and has released the lock to wait.
 * One that is about to return counts no longer, and holds the lock until it is done with the handle. */

static void count_waiter(regroup_group *group)
{
    group->waiter_count++;
}

static void uncount_waiter(regroup_group *group)
{
    group->waiter_count--;
    if (group->waiter_count == 0 && member_is_out(&group->member))
        group_announce(group); /* for group_await_other_threads */
}

/* Cancelling. */

bool group_is_polling_cancel(const regroup_group *group)
{
    return polling_group == group;
}

static bool can_be_cancelled(const regroup_group *group)
{
    return group->options.given.cancelled && !member_is_out(&group->member);
}

static void cancel(regroup_group *group)
{
    static const char reason[] = "its program cancelled a wait";
    member_resign(&group->member, REGROUP_FAILED, reason);
    /* There may be no daemon, so the member does not wait for the view that confirms it. */
    member_give_up(&group->member, REGROUP_FAILED, reason);
    link_hang_up(group);
    group_announce(group);
}

bool group_poll_cancel(regroup_group *group)
{
    if (!can_be_cancelled(group) || monotonic_us() < next_poll_us)
        return false;
    count_waiter(group);
    group_unlock(group);
    const regroup_group *outer = polling_group;
    polling_group = group;
    bool is_cancelled = group->options.given.cancelled(group->options.given.user);
    polling_group = outer;
    group_lock(group);
    uncount_waiter(group);
    next_poll_us = monotonic_us() + REGROUP_CANCEL_POLL_MS * UINT64_C(1000);
    if (is_cancelled)
        cancel(group);
    return true;
}

/* Waiting. */

/* Locked. Returns false at the deadline. */
static bool sleep_on(regroup_group *group, struct futex_event *event, uint32_t seen_count,
                     uint64_t deadline_us)
{
    group_unlock_quietly(group);
    bool is_in_time = futex_event_wait(event, seen_count, deadline_us);
    group_lock(group);
    return is_in_time && (deadline_us == NO_DEADLINE || monotonic_us() < deadline_us);
}

bool group_wait_until(regroup_group *group, uint64_t deadline_us)
{
    if (group_poll_cancel(group))
        return true; /* the lock was released, so the caller must look again */

    /* The daemon takes no lock. So read the count first, and a release that comes after the look ends the
     * sleep. */
    struct futex_event *event = &group->page->wakeup;
    uint32_t seen_count = futex_event_count(event);
    if (member_take_release(&group->member))
        return true;

    bool polls_first = can_be_cancelled(group) && next_poll_us < deadline_us;
    count_waiter(group);
    bool is_in_time = sleep_on(group, event, seen_count, polls_first ? next_poll_us : deadline_us);
    uncount_waiter(group);
    return is_in_time || polls_first;
}

void group_wait(regroup_group *group)
{
    group_wait_until(group, NO_DEADLINE);
}

bool group_wait_as_builder_until(regroup_group *group, uint64_t deadline_us)
{
    struct futex_event *event = &group->builder.wakeup;
    return sleep_on(group, event, futex_event_count(event), deadline_us);
}

void group_wait_as_builder(regroup_group *group)
{
    group_wait_as_builder_until(group, NO_DEADLINE);
}

void group_wait_as_opener(regroup_group *group)
{
    struct futex_event *event = &group->page->wakeup;
    sleep_on(group, event, futex_event_count(event), NO_DEADLINE);
}

void group_await_other_threads(regroup_group *group, uint64_t deadline_us)
{
    assert(member_is_out(&group->member));
    struct futex_event *event = &group->page->wakeup;
    bool is_in_time = true;
    while (is_in_time && (group->builder.stage == BUILDER_RUNNING || group->waiter_count > 0))
        is_in_time = sleep_on(group, event, futex_event_count(event), deadline_us);
}
