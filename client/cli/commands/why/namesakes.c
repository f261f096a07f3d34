/* Keeps, for each user and name, the status and the events of the latest group. */
#include "client/cli/commands/why/namesakes.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/errors.h"
#include "client/cli/owner.h"
#include "proto/message.h"

static bool is_same_owner(uint32_t a, uint32_t b)
{
    return a == b || (owner_is_caller(a) && owner_is_caller(b));
}

static struct group_history *find_or_add(struct namesakes *namesakes, uint32_t uid, const char *name)
{
    for (size_t i = 0; i < namesakes->count; i++)
        if (is_same_owner(namesakes->list[i].uid, uid) && strcmp(namesakes->list[i].name, name) == 0)
            return &namesakes->list[i];
    namesakes->list = allocated(reallocarray(namesakes->list, namesakes->count + 1, sizeof *namesakes->list));
    namesakes->list[namesakes->count] = (struct group_history){.uid = uid, .name = allocated(strdup(name))};
    return &namesakes->list[namesakes->count++];
}

void namesakes_take_status(struct namesakes *namesakes, const Rg__Status *status)
{
    for (size_t i = 0; i < status->n_groups; i++) {
        const Rg__GroupStatus *group = status->groups[i];
        uint32_t uid = group->owner_case == RG__GROUP_STATUS__OWNER_UID ? group->uid : geteuid();
        struct group_history *history = find_or_add(namesakes, uid, group->name);
        if (!history->status)
            history->status = allocated(message_try_clone(&group->base));
    }
}

static void clear_events(struct event_span *span)
{
    for (size_t i = 0; i < span->count; i++)
        message_free(span->events[i]);
    span->count = 0;
}

/* 0 if the event does not tell. The time that a job lost may be recorded under the group after. */
static uint64_t group_id_of(const Rg__Event *event)
{
    return event->kind == RG__EVENT__KIND__LOST_TIME ? 0 : event->group_id;
}

/* Among old failures, the forming of a group is gone, and only the ids tell that a later one has begun. */
static bool begins_a_later_group(struct event_span span, const Rg__Event *event)
{
    if (event->kind == RG__EVENT__KIND__FORMED)
        return true;
    for (size_t i = span.count; i > 0 && group_id_of(event); i--)
        if (group_id_of(span.events[i - 1]))
            return group_id_of(span.events[i - 1]) != group_id_of(event);
    return false;
}

static void take_event(struct group_history *history, const Rg__Event *event)
{
    const Rg__GroupStatus *status = history->status;
    if (event->is_old_failure && status && event->group_id && event->group_id != status->group_id)
        return; /* it is a predecessor's */
    struct event_span *span = &history->events;
    if (begins_a_later_group(*span, event))
        clear_events(span);
    span->events = allocated(reallocarray(span->events, span->count + 1, sizeof(Rg__Event *)));
    span->events[span->count++] = allocated(message_try_clone(&event->base));
}

/* Events may be missing after those so far, so these must not pass for the group's whole history. */
static void note_gap(struct event_span *span)
{
    if (span->count == 0 || span->events[0]->kind != RG__EVENT__KIND__FORMED)
        return;
    message_free(span->events[0]);
    memmove(span->events, span->events + 1, --span->count * sizeof(Rg__Event *));
}

void namesakes_take_page(struct namesakes *namesakes, const Rg__Events *page)
{
    namesakes->older_lost |= page->lost;
    for (size_t i = 0; page->lost && i < namesakes->count; i++)
        note_gap(&namesakes->list[i].events);
    for (size_t i = 0; i < page->n_events; i++)
        take_event(find_or_add(namesakes, page->events[i]->uid, page->events[i]->group), page->events[i]);
    for (size_t i = 0; i < namesakes->count; i++)
        namesakes->list[i].older_lost = namesakes->older_lost;
}

const struct group_history *namesakes_choose(const struct namesakes *namesakes, const char *text)
{
    for (size_t i = 0; i < namesakes->count; i++) {
        const struct group_history *history = &namesakes->list[i];
        if (namesakes->count == 1 || (owner_is_caller(history->uid) && strcmp(history->name, text) == 0))
            return history;
    }
    return NULL;
}

void namesakes_free(struct namesakes *namesakes)
{
    for (size_t i = 0; i < namesakes->count; i++) {
        struct group_history *history = &namesakes->list[i];
        clear_events(&history->events);
        free(history->events.events);
        free(history->name);
        message_free((Rg__GroupStatus *)history->status);
    }
    free(namesakes->list);
}
