/* Searches a group's history for a member's departure, and for the recovery that followed. */
#include "client/cli/commands/why/explanation.h"

#include <assert.h>

#include "client/cli/output/status_lookup.h"

bool explanation_has_recovery(const struct why_explanation *why)
{
    return why->outcome == WHY_EXCLUDED || why->outcome == WHY_REMOVED;
}

bool explanation_is_known(const struct why_explanation *why)
{
    return why->outcome != WHY_NO_MEMBER && why->outcome != WHY_NO_GROUP && why->outcome != WHY_FORGOTTEN;
}

static bool is_departure(const Rg__Event *event)
{
    return event->member && (event->kind == RG__EVENT__KIND__EXCLUDED ||
                             event->kind == RG__EVENT__KIND__REMOVED || event->kind == RG__EVENT__KIND__LEFT);
}

static bool is_end(const Rg__Event *event)
{
    return event->kind == RG__EVENT__KIND__FAILED || event->kind == RG__EVENT__KIND__ENDED;
}

static struct event_span span_between(struct event_span all, size_t first, size_t end)
{
    assert(first <= end && end <= all.count);
    return (struct event_span){.events = all.events + first, .count = end - first};
}

static bool has_event(struct event_span span, Rg__Event__Kind kind, uint64_t step)
{
    for (size_t i = 0; i < span.count && span.events[i]->step <= step; i++)
        if (span.events[i]->kind == kind)
            return true;
    return false;
}

/* A view that is not built has no event of its own. Either members were leaving, or it waited for newcomers,
 * which shows in what came of it. */
static bool has_waited_for_newcomers(const struct why_explanation *why, struct event_span later,
                                     const Rg__GroupStatus *status)
{
    uint64_t step = why->event->step;
    if (has_event(why->departures, RG__EVENT__KIND__LEFT, step))
        return false;
    return (status && status->awaits_newcomers) || has_event(later, RG__EVENT__KIND__JOINED, step) ||
           has_event(later, RG__EVENT__KIND__FAILED, step);
}

/* All that is left of it is the group's failure or the lost time, if one of those came next. */
static enum why_recovery follow_old_failure(struct why_explanation *why, struct event_span later)
{
    enum why_recovery recovery = RECOVERY_FORGOTTEN;
    for (size_t i = 0; i < later.count && later.events[i]->is_old_failure; i++) {
        const Rg__Event *event = later.events[i];
        bool is_its_end = event->kind == RG__EVENT__KIND__FAILED && event->step == why->event->step;
        bool is_its_cost = event->lost_time && event->lost_time->first_epoch <= why->event->epoch;
        if (!is_its_end && !is_its_cost)
            break;
        why->recovery_events.count++;
        if (is_its_end)
            recovery = RECOVERY_FAILED;
    }
    return recovery;
}

/* A change of coordinator can cost a recovery its event. A later step, or a running group, then shows that it
 * was over. */
static enum why_recovery follow_recovery(struct why_explanation *why, struct event_span later,
                                         const Rg__GroupStatus *status)
{
    why->recovery_events = span_between(later, 0, 0);
    if (why->event->is_old_failure)
        return follow_old_failure(why, later);
    bool has_own_event = later.count > 0 && later.events[0]->epoch == why->event->epoch;
    if (!has_own_event && !has_waited_for_newcomers(why, later, status))
        return RECOVERY_DEFERRED;
    if (later.count == 0)
        return RECOVERY_UNDER_WAY;
    for (size_t i = 0; i < later.count; i++) {
        const Rg__Event *event = later.events[i];
        if (event->step > why->event->step)
            return RECOVERY_DONE;
        why->recovery_events.count++;
        if (event->kind == RG__EVENT__KIND__FAILED)
            return RECOVERY_FAILED;
        if (event->kind == RG__EVENT__KIND__ENDED)
            return RECOVERY_ENDED;
        if (event->kind == RG__EVENT__KIND__RECOVERED) {
            why->timing = event->timing;
            return RECOVERY_DONE;
        }
    }
    bool runs = status && status->state == RG__GROUP_STATUS__STATE__RUNNING &&
                status->epoch >= later.events[later.count - 1]->epoch;
    return runs ? RECOVERY_DONE : RECOVERY_UNDER_WAY;
}

static const Rg__Event *find_lost_time(struct event_span later, uint32_t epoch)
{
    for (size_t i = 0; i < later.count; i++) {
        const Rg__Event *event = later.events[i];
        if (event->lost_time && event->lost_time->first_epoch <= epoch)
            return event;
    }
    return NULL;
}

static bool is_departure_in(const Rg__Event *event, uint32_t epoch)
{
    return is_departure(event) && event->epoch == epoch;
}

/* The member's departure is the event at that index. */
static void explain_departure(struct why_explanation *why, const struct group_history *history, size_t at)
{
    struct event_span all = history->events;
    why->event = all.events[at];
    if (why->event->kind == RG__EVENT__KIND__LEFT) {
        why->outcome = WHY_LEFT;
        return;
    }
    why->outcome = why->event->kind == RG__EVENT__KIND__REMOVED ? WHY_REMOVED : WHY_EXCLUDED;

    /* The departures of one view stand together. */
    size_t first = at;
    while (first > 0 && is_departure_in(all.events[first - 1], why->event->epoch))
        first--;
    size_t end = at;
    while (end < all.count && is_departure_in(all.events[end], why->event->epoch))
        end++;
    why->departures = span_between(all, first, end);
    why->recovery = follow_recovery(why, span_between(all, end, all.count), history->status);
    why->lost = find_lost_time(span_between(all, end, all.count), why->event->epoch);
}

static bool find_departure(struct why_explanation *why, const struct group_history *history)
{
    for (size_t i = 0; i < history->events.count; i++) {
        const Rg__Event *event = history->events.events[i];
        if (is_departure(event) && event->member->id == why->id) {
            explain_departure(why, history, i);
            return true;
        }
    }
    return false;
}

/* Newcomers are numbered on from the founders. */
static uint32_t count_ids(struct event_span all)
{
    assert(all.count > 0 && all.events[0]->kind == RG__EVENT__KIND__FORMED);
    uint32_t count = all.events[0]->size;
    for (size_t i = 0; i < all.count; i++) {
        const Rg__Member *member = all.events[i]->member;
        if (member && member->id >= count)
            count = member->id + 1;
    }
    return count;
}

/* For a member that has not departed, in a history that begins with the group's forming. */
static void explain_by_whole_history(struct why_explanation *why, struct event_span all)
{
    why->id_count = count_ids(all);
    const Rg__Event *last = all.events[all.count - 1];
    if (why->id >= why->id_count) {
        why->outcome = WHY_NO_MEMBER;
    } else if (is_end(last)) {
        why->outcome = WHY_STAYED;
        why->event = last;
    } else {
        why->outcome = WHY_STILL_IN;
    }
}

static void explain_by_status(struct why_explanation *why, const Rg__GroupStatus *status)
{
    if (status_find_member(status, why->id)) {
        why->outcome = WHY_STILL_IN;
    } else if (status->state != RG__GROUP_STATUS__STATE__FORMING) {
        /* Once a group has formed, any id may have been that of a newcomer who came and went. */
        why->outcome = WHY_FORGOTTEN;
    } else {
        if (status->settings)
            why->id_count = status->settings->size;
        bool is_no_founder = why->id_count > 0 && why->id >= why->id_count;
        why->outcome = is_no_founder ? WHY_NO_MEMBER : WHY_NOT_JOINED;
    }
}

struct why_explanation explain_member(const char *group, uint32_t id, const struct group_history *history)
{
    struct why_explanation why = {.group = group, .id = id};
    if (history->name) {
        why.group = history->name;
        why.has_owner = true;
        why.uid = history->uid;
    }
    const Rg__GroupStatus *status = history->status;
    struct event_span all = history->events;
    bool has_events = all.count > 0;
    bool is_whole = has_events && all.events[0]->kind == RG__EVENT__KIND__FORMED;
    bool is_over = has_events && is_end(all.events[all.count - 1]);
    /* A group that is forming has no events yet, so those of an ended one are its predecessor's. */
    bool is_superseded = is_over && status && status->state == RG__GROUP_STATUS__STATE__FORMING;

    if (!is_superseded && find_departure(&why, history))
        return why;
    if (is_whole && !is_superseded)
        explain_by_whole_history(&why, all);
    else if (status)
        explain_by_status(&why, status);
    else if (has_events || history->older_lost)
        why.outcome = WHY_FORGOTTEN;
    else
        why.outcome = WHY_NO_GROUP;
    return why;
}
