#include "daemon/core/coordinator/recovery/lost_time.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "daemon/core/coordinator/model/effects.h"
#include "daemon/core/leavers.h"

/* A group that forms later than this after the verdict of a restart is taken for a new launch. */
#define RESTART_AGE_US_MAX (UINT64_C(3600) * 1000000)

/* ---- The sums ---- */

/* Adds the time that is not yet counted, up to this moment, to a phase. */
static void count(struct group_lost_time *lost, enum lost_phase phase, uint64_t until_us)
{
    assert(lost->is_running);
    if (until_us <= lost->counted_until_us)
        return;
    lost_time_add(&lost->sums, phase, until_us - lost->counted_until_us);
    lost->counted_until_us = until_us;
}

static void start(struct group_lost_time *lost, const Rg__LostTime *sums, uint64_t from_us)
{
    lost->is_running = true;
    lost->sums = *sums;
    lost->sums.base = ((Rg__LostTime)RG__LOST_TIME__INIT).base; /* without the fields of a later version */
    snprintf(lost->node, sizeof lost->node, "%s", sums->node);
    lost->sums.node = NULL; /* the record is copied from view to view, so it cannot point into itself */
    lost->counted_until_us = from_us;
}

/* The result points into the record. */
static Rg__LostTime sums_of(struct group_lost_time *lost)
{
    Rg__LostTime sums = lost->sums;
    sums.node = lost->node;
    return sums;
}

/* Members that commit locally are ahead of the releases. Otherwise a member may hear of a release late, as
 * when it is frozen, and a new coordinator repeats its predecessor's last one: so the earlier time is the
 * true one. */
static uint64_t shown_commit_us(const struct group_state *group)
{
    const struct group_lost_time *lost = &group->lost_time;
    if (lost->reported_commit_us && lost->release_us && !group->votes.has_local_commits)
        return MIN(lost->reported_commit_us, lost->release_us);
    if (lost->reported_commit_us)
        return lost->reported_commit_us;
    return lost->release_us ? lost->release_us : lost->known_since_us;
}

/* A page may show far too early a time: its member was fenced between a release and the commit, or has
 * another clock. And what an earlier measurement has counted must not be counted again. */
static uint64_t last_commit_us(const struct group_state *group)
{
    const struct group_lost_time *lost = &group->lost_time;
    uint64_t earliest_us = MAX(lost->earliest_commit_us, lost->counted_until_us);
    return MAX(shown_commit_us(group), earliest_us);
}

/* It counts as planned until a view shows a fault. */
static void start_at_last_commit(struct group_state *group, uint32_t first_epoch)
{
    start(&group->lost_time,
          MESSAGE(LostTime, lost_time, .size = (uint32_t)group->size, .first_epoch = first_epoch, .node = "",
                  .is_planned = true),
          last_commit_us(group));
    group->lost_time.phase = LOST_NOTICING;
}

/* ---- The cause ---- */

/* The rest of a unit goes only because of another member. */
static bool is_fault(const Rg__Departure *departure)
{
    return !departure->planned && departure->rule != RG__RULE__RULE_LEFT &&
           departure->rule != RG__RULE__RULE_ENDED && departure->rule != RG__RULE__RULE_UNIT;
}

static void blame(struct group_lost_time *lost, Rg__Rule rule, const char *node)
{
    lost->sums.rule = rule;
    snprintf(lost->node, sizeof lost->node, "%s", node);
}

/* The first exclusion stands. Until there is one, trouble that accuses nobody comes before a planned change.
 */
static void note_cause(struct group_lost_time *lost, const Rg__View *view)
{
    Rg__LostTime *sums = &lost->sums;
    if (sums->rule && !sums->is_planned)
        return;
    for (size_t i = 0; i < view->n_departed; i++) {
        if (is_fault(view->departed[i])) {
            blame(lost, view->departed[i]->rule, view->departed[i]->member->node);
            sums->is_planned = false;
            return;
        }
    }
    if (*view->cause || *view->failure) {
        blame(lost, RG__RULE__RULE_NONE, "");
        sums->is_planned = false;
    } else if (sums->is_planned && !sums->rule && view->n_departed > 0) {
        blame(lost, view->departed[0]->rule, view->departed[0]->member->node);
    }
}

/* ---- A new record ---- */

/* The lost time with which the job's previous group failed, if this group is the restart that followed. */
static const Rg__Event *find_failure_before_restart(const struct history *history,
                                                    const struct stored_group *stored)
{
    bool was_restarted = false;
    bool has_failed = false;
    for (const Rg__Event *event = history_before(history, stored->first_event); event;
         event = history_before(history, event->sequence)) {
        bool is_too_old = (uint64_t)stored->view_time_us - (uint64_t)event->time_us > RESTART_AGE_US_MAX &&
                          event->time_us < stored->view_time_us;
        if (is_too_old && !was_restarted)
            return NULL;
        if (event->uid != stored->view->uid || strcmp(event->group, stored->view->name) != 0)
            continue;
        if (has_failed)
            return event->lost_time ? event : NULL;
        bool has_given_up =
            event->note && event->note->kind == RG__TASK_NOTE__KIND__GIVE_UP && !was_restarted;
        bool is_between_groups =
            event->kind == RG__EVENT__KIND__TASK || event->kind == RG__EVENT__KIND__WAITING;
        if (event_is_restart_note(event))
            was_restarted = true;
        else if (event->kind == RG__EVENT__KIND__FAILED && was_restarted)
            has_failed = true;
        else if (has_given_up || !is_between_groups)
            return NULL;
    }
    return NULL;
}

static void start_if_restarted(const struct coordinator *coordinator, struct group_state *group,
                               const struct stored_group *stored)
{
    const Rg__Event *failure = find_failure_before_restart(&coordinator->inputs.state->history, stored);
    if (!failure)
        return;
    const Rg__LostTime *before = failure->lost_time;
    struct group_lost_time *lost = &group->lost_time;
    start(lost,
          MESSAGE(LostTime, lost_time, .size = (uint32_t)group->size, .first_epoch = 1, .step = before->step,
                  .rule = before->rule, .node = before->node, .is_restart = true),
          monotonic_us_of(failure->time_us, coordinator->now));
    count(lost, LOST_WAITING, monotonic_us_of(stored->view_time_us, coordinator->now));
}

/* Otherwise there is none, or the view itself has put it into the history. */
static bool goes_on_in(const Rg__View *view)
{
    return view->lost_time && !view_follows_a_leave(view);
}

static enum lost_phase first_phase_of(const Rg__View *view)
{
    return view->deferred ? LOST_WAITING : LOST_REBUILDING;
}

void lost_time_carry_over(const struct coordinator *coordinator, const struct group_state *previous,
                          struct group_state *group)
{
    struct group_lost_time *lost = &group->lost_time;
    const struct stored_group *stored = state_find(coordinator->inputs.state, group->id);
    lost->known_since_us = previous ? last_commit_us(previous) : coordinator->now.us;
    lost->earliest_commit_us = lost->known_since_us;
    lost->phase = first_phase_of(group->view);
    if (!previous) {
        start_if_restarted(coordinator, group, stored);
    } else if (goes_on_in(group->view)) {
        /* A view that this coordinator did not propose has the sums up to its own time. */
        bool is_own = previous->lost_time.is_running && previous->recovery.phase == GROUP_DECIDING;
        start(lost, group->view->lost_time,
              is_own ? previous->lost_time.counted_until_us
                     : monotonic_us_of(stored->view_time_us, coordinator->now));
        count(lost, LOST_AGREEING, coordinator->now.us);
    }
}

void lost_time_inherit(const struct coordinator *coordinator, struct group_state *group,
                       const struct stored_group *stored)
{
    struct group_lost_time *lost = &group->lost_time;
    lost->known_since_us = coordinator->now.us;
    lost->phase = stored->recovered_epoch == group->epoch ? LOST_RESTORING : first_phase_of(group->view);
    if (stored->lost_time_epoch == group->epoch)
        return;
    if (group->epoch == 1)
        start_if_restarted(coordinator, group, stored);
    else if (goes_on_in(group->view))
        start(lost, group->view->lost_time, monotonic_us_of(stored->view_time_us, coordinator->now));
}

/* ---- A recovery ---- */

void lost_time_note_commit_age(struct group_state *group, uint64_t age_us, uint64_t now_us)
{
    struct group_lost_time *lost = &group->lost_time;
    if (age_us > 0 && age_us < now_us)
        lost->reported_commit_us = MAX(lost->reported_commit_us, now_us - age_us);
}

void lost_time_note_fence(struct group_state *group, uint64_t now_us)
{
    group->lost_time.fence_us = now_us;
}

/* What follows the last commit of a job that ends is its own work, such as saving the result. */
static bool job_may_be_ending(const struct group_state *group, const Rg__View *next)
{
    /* The next view may be a difference, which does not list the members that stay. */
    bool is_empty = next->n_members == 0 && next->n_departed == group->size;
    return !*next->failure && (is_empty || view_follows_a_leave(next));
}

void lost_time_write_into(struct group_state *group, Rg__View *next, uint64_t now_us)
{
    struct group_lost_time *lost = &group->lost_time;
    message_free(next->lost_time); /* the planner has copied the previous view's */
    next->lost_time = NULL;

    if (!job_may_be_ending(group, next)) {
        bool stands_since_a_leave = view_follows_a_leave(group->view) && group->build.state == BUILD_DEFERRED;
        if (!lost->is_running && stands_since_a_leave) {
            start_at_last_commit(group, group->epoch);
            note_cause(lost, group->view);
        } else if (!lost->is_running) {
            start_at_last_commit(group, next->epoch);
        }
        bool was_at_work = lost->phase >= LOST_RESTORING;
        count(lost, was_at_work && view_reports_show_a_problem(&group->reports) ? LOST_NOTICING : lost->phase,
              lost->fence_us);
        count(lost, LOST_AGREEING, now_us);
        note_cause(lost, next);
        lost->sums.step = MAX(lost->sums.step, next->step);
    }
    if (lost->is_running) {
        Rg__LostTime sums = sums_of(lost);
        next->lost_time = message_clone(&sums.base);
    }
}

void lost_time_note_late_build(struct group_state *group, uint64_t now_us)
{
    struct group_lost_time *lost = &group->lost_time;
    if (!lost->is_running) {
        start_at_last_commit(group, group->epoch);
        lost->sums.step = group->view->step;
        note_cause(lost, group->view);
    }
    count(lost, lost->phase, now_us);
    lost->phase = LOST_REBUILDING;
}

void lost_time_note_built(struct group_state *group, uint64_t now_us)
{
    struct group_lost_time *lost = &group->lost_time;
    if (!lost->is_running || lost->phase >= LOST_RESTORING)
        return;
    count(lost, LOST_REBUILDING, now_us);
    lost->phase = LOST_RESTORING;
}

/* A round that sets the step is no step, however far it goes. A release of several rounds, after local
 * commits or under a new coordinator, is taken for steps if the step has risen. */
static bool has_stepped(struct round_count before, struct round_count after)
{
    bool is_one_round = after.rounds == before.rounds + 1;
    if (is_one_round)
        return after.non_step_rounds == before.non_step_rounds;
    return round_count_steps(after) > round_count_steps(before);
}

/* A job with buddies goes back to its latest copy, and repeats the steps since then as rounds that are no
 * step. Only the first after the sync holds its set-up. */
static enum lost_phase phase_of_other_round(const struct group_state *group, struct round_count before)
{
    const Rg__View *view = group->view;
    struct round_count after = group->votes.released;
    bool has_set_the_step = round_count_steps(after) != round_count_steps(before);
    uint64_t set_up_round = ROUND_COUNT_OF(view).rounds + (view->owes_copies ? 2 : 1);
    bool is_repeated_step = view->settings->buddies && view->epoch > 1 && after.rounds > set_up_round;
    if (has_set_the_step)
        return LOST_RESTORING;
    return is_repeated_step || group->lost_time.phase == LOST_REPEATING ? LOST_REPEATING : LOST_RESTORING;
}

void lost_time_note_release(struct coordinator *coordinator, struct group_state *group,
                            struct round_count before)
{
    struct group_lost_time *lost = &group->lost_time;
    bool is_first_of_this_coordinator = group->is_inherited && !lost->release_us;
    lost->earliest_commit_us = MAX(lost->earliest_commit_us, lost->release_us);
    lost->release_us = coordinator->now.us;
    if (!lost->is_running)
        return;

    uint64_t step = round_count_steps(group->votes.released);
    bool is_step = has_stepped(before, group->votes.released);
    /* It ended under an earlier coordinator, at a moment that is lost with it. */
    bool has_ended_unseen = is_first_of_this_coordinator && step > lost->sums.step + 1;
    lost->phase = is_step ? LOST_REPEATING : phase_of_other_round(group, before);
    if (!has_ended_unseen)
        count(lost, lost->phase, coordinator->now.us);
    if (!is_step || step <= lost->sums.step)
        return;

    lost->is_running = false;
    Rg__LostTime sums = sums_of(lost);
    Rg__StoredLostTime *stored = MESSAGE(StoredLostTime, stored_lost_time, .group = group->id,
                                         .epoch = group->epoch, .lost_time = &sums);
    effect_propose(coordinator, ENTRY(RECOVERY, recovery, MESSAGE(Recovery, recovery, .lost_time = stored)));
}
