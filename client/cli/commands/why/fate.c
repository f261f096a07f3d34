#include "client/cli/commands/why/fate.h"

#include "client/cli/output/progress.h"

static bool is_departure(const Rg__Event *event)
{
    return event->member && (event->kind == RG__EVENT__KIND__EXCLUDED ||
                             event->kind == RG__EVENT__KIND__REMOVED || event->kind == RG__EVENT__KIND__LEFT);
}

static bool is_end(const Rg__Event *event)
{
    return event->kind == RG__EVENT__KIND__FAILED || event->kind == RG__EVENT__KIND__ENDED;
}

static struct event_span departures_around(struct event_span history, size_t at)
{
    Rg__Event **events = history.events;
    size_t first = at, end = at;
    while (first > 0 && is_departure(events[first - 1]) && events[first - 1]->epoch == events[at]->epoch)
        first--;
    while (end < history.count && is_departure(events[end]) && events[end]->epoch == events[at]->epoch)
        end++;
    return (struct event_span){events + first, end - first};
}

/* A change of coordinator can cost a recovery its event. A later step, or a running group, then shows that it
 * was over. */
static enum recovery follow_recovery(struct fate *fate, struct event_span later,
                                     const Rg__GroupStatus *status)
{
    fate->phases = (struct event_span){later.events, 0};
    if (later.count == 0 || later.events[0]->epoch != fate->event->epoch)
        return RECOVERY_DEFERRED;
    for (size_t i = 0; i < later.count; i++) {
        const Rg__Event *event = later.events[i];
        if (event->step > fate->event->step)
            return RECOVERY_DONE;
        fate->phases.count++;
        if (is_end(event))
            return event->kind == RG__EVENT__KIND__FAILED ? RECOVERY_FAILED : RECOVERY_ENDED;
        if (event->kind == RG__EVENT__KIND__RECOVERED) {
            fate->timing = event->timing;
            return RECOVERY_DONE;
        }
    }
    bool runs = status && status->state == RG__GROUP_STATUS__STATE__RUNNING &&
                status->epoch >= later.events[later.count - 1]->epoch;
    return runs ? RECOVERY_DONE : RECOVERY_UNDER_WAY;
}

static bool find_departure(struct fate *fate, const struct record *record)
{
    struct event_span history = record->history;
    size_t at = 0;
    while (at < history.count &&
           !(is_departure(history.events[at]) && history.events[at]->member->id == fate->id))
        at++;
    if (at == history.count)
        return false;
    fate->event = history.events[at];
    fate->outcome = fate->event->kind == RG__EVENT__KIND__LEFT      ? OUTCOME_LEFT
                    : fate->event->kind == RG__EVENT__KIND__REMOVED ? OUTCOME_REMOVED
                                                                    : OUTCOME_EXCLUDED;
    if (fate_was_imposed(fate)) {
        fate->departures = departures_around(history, at);
        Rg__Event **next = fate->departures.events + fate->departures.count;
        struct event_span later = {next, history.events + history.count - next};
        fate->recovery = follow_recovery(fate, later, record->status);
    }
    return true;
}

/* Newcomers are numbered on from the founders. */
static uint32_t count_ids(struct event_span whole_history)
{
    uint32_t ids = whole_history.events[0]->size;
    for (size_t i = 0; i < whole_history.count; i++) {
        const Rg__Member *member = whole_history.events[i]->member;
        if (member && member->id >= ids)
            ids = member->id + 1;
    }
    return ids;
}

/* Once a group has formed, any id may have been that of a newcomer who came and went. */
static enum outcome judge_by_status(struct fate *fate, const Rg__GroupStatus *status)
{
    if (progress_member(status, fate->id))
        return OUTCOME_IN;
    if (status->state != RG__GROUP_STATUS__STATE__FORMING)
        return OUTCOME_FORGOTTEN;
    fate->ids = status->settings ? status->settings->size : 0;
    return fate->ids > 0 && fate->id >= fate->ids ? OUTCOME_NO_MEMBER : OUTCOME_NOT_JOINED;
}

struct fate fate_of(const char *group, uint32_t id, const struct record *record)
{
    struct fate fate = {.group = group, .id = id};
    const Rg__GroupStatus *status = record->status;
    struct event_span history = record->history;
    const Rg__Event *last = history.count > 0 ? history.events[history.count - 1] : NULL;
    bool over = last && is_end(last);
    bool whole = last && history.events[0]->kind == RG__EVENT__KIND__FORMED;
    /* A group that is forming has no events yet, so those of an ended one are its predecessor's. */
    bool superseded = over && status && status->state == RG__GROUP_STATUS__STATE__FORMING;

    if (!superseded && find_departure(&fate, record))
        return fate;
    if (whole && !superseded) {
        fate.ids = count_ids(history);
        fate.outcome = id >= fate.ids ? OUTCOME_NO_MEMBER : over ? OUTCOME_STAYED : OUTCOME_IN;
        fate.event = fate.outcome == OUTCOME_STAYED ? last : NULL;
    } else if (status) {
        fate.outcome = judge_by_status(&fate, status);
    } else {
        fate.outcome = last || record->older_lost ? OUTCOME_FORGOTTEN : OUTCOME_NO_GROUP;
    }
    return fate;
}
