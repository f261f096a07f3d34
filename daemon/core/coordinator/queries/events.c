#include "daemon/core/coordinator/queries/events.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "daemon/core/coordinator/model/effects.h"
#include "daemon/core/coordinator/queries/visibility.h"

enum { ANSWER_EVENTS_MAX = 256 };

/* A query that waits for an event. Each belongs to an open connection, which bounds their number. */
struct event_watcher {
    LIST_ENTRY(event_watcher) link;
    char *node;
    Rg__ForwardedQuery *asked;
};

static bool matches(const Rg__ForwardedQuery *asked, const Rg__Event *event)
{
    return event->time_us >= asked->query->events->since_us &&
           query_covers_group(asked, event->uid, event->group);
}

/* Merges events that are in order into the answer, which keeps the oldest that fit. */
static void merge(Rg__Event *const *events, size_t count, const Rg__ForwardedQuery *asked, Rg__Events *answer)
{
    for (size_t i = events_count_up_to(events, count, asked->query->events->after); i < count; i++) {
        if (!matches(asked, events[i]))
            continue;
        size_t at = events_count_up_to(answer->events, answer->n_events, events[i]->sequence);
        if (answer->n_events == ANSWER_EVENTS_MAX)
            answer->more = true;
        else
            answer->n_events++;
        if (at == ANSWER_EVENTS_MAX)
            return;
        memmove(answer->events + at + 1, answer->events + at,
                (answer->n_events - 1 - at) * sizeof(Rg__Event *));
        answer->events[at] = events[i];
    }
}

/* A launcher does not ask for the old failures: without the ends of their groups, it could take one of those
 * for a job that is under way. */
static void add_older_than_the_ring(const struct history *history, const Rg__ForwardedQuery *asked,
                                    Rg__Events *answer)
{
    const struct old_failures *failures = &history->old_failures;
    for (size_t i = 0; asked->query->events->with_old_failures && i < failures->user_count; i++)
        if (query_covers_user(asked, failures->users[i].uid))
            merge(failures->users[i].events, failures->users[i].count, asked, answer);
    merge(history->archive, history->archive_count, asked, answer);
    answer->next =
        answer->more ? answer->events[answer->n_events - 1]->sequence : history_oldest(history) - 1;
}

/* Adds those after answer->next, and moves that to the last one that has been looked at. */
static void add_recent(const struct history *history, const Rg__ForwardedQuery *asked, Rg__Events *answer)
{
    for (; answer->next < history->latest; answer->next++) {
        Rg__Event *event = history_at(history, answer->next + 1);
        if (!matches(asked, event))
            continue;
        if (answer->n_events == ANSWER_EVENTS_MAX) {
            answer->more = true;
            return;
        }
        answer->events[answer->n_events++] = event;
    }
}

/* Returns false, and sends nothing, if the query would rather wait. */
static bool try_answer(struct coordinator *coordinator, const char *node, const Rg__ForwardedQuery *asked)
{
    const struct history *history = &coordinator->inputs.state->history;
    const Rg__EventsQuery *query = asked->query->events;
    uint64_t before_oldest = history_oldest(history) - 1;

    Rg__Event *found[ANSWER_EVENTS_MAX];
    Rg__Events *answer = MESSAGE(Events, events, .events = found, .lost = query->after < before_oldest);
    if (answer->lost)
        add_older_than_the_ring(history, asked, answer);
    else
        answer->next = MIN(query->after, history->latest);
    if (!answer->more)
        add_recent(history, asked, answer);

    if (query->wait && answer->n_events == 0 && !answer->lost)
        return false;
    effect_answer(coordinator, node, asked->session_id, ANSWER(EVENTS, events, answer));
    return true;
}

/* So that no event is looked at twice for one watcher. */
static void skip_to_latest(const struct coordinator *coordinator, struct event_watcher *watcher)
{
    watcher->asked->query->events->after = coordinator->inputs.state->history.latest;
}

void events_answer(struct coordinator *coordinator, const char *node, const Rg__ForwardedQuery *asked)
{
    if (try_answer(coordinator, node, asked))
        return;
    struct event_watcher *watcher = allocate(1, sizeof *watcher);
    watcher->node = text_clone(node);
    watcher->asked = message_clone(&asked->base);
    skip_to_latest(coordinator, watcher);
    LIST_INSERT_HEAD(&coordinator->event_watchers, watcher, link);
}

static void drop(struct event_watcher *watcher)
{
    LIST_REMOVE(watcher, link);
    message_free(watcher->asked);
    free(watcher->node);
    free(watcher);
}

void events_wake_watchers(struct coordinator *coordinator)
{
    struct event_watcher *next;
    for (struct event_watcher *watcher = LIST_FIRST(&coordinator->event_watchers); watcher; watcher = next) {
        next = LIST_NEXT(watcher, link);
        if (try_answer(coordinator, watcher->node, watcher->asked))
            drop(watcher);
        else
            skip_to_latest(coordinator, watcher);
    }
}

void events_withdraw(struct coordinator *coordinator, uint64_t session_id)
{
    struct event_watcher *watcher;
    LIST_FOREACH (watcher, &coordinator->event_watchers, link) {
        if (watcher->asked->session_id == session_id) {
            drop(watcher);
            return;
        }
    }
}

void events_forget_node(struct coordinator *coordinator, const char *node)
{
    struct event_watcher *next;
    for (struct event_watcher *watcher = LIST_FIRST(&coordinator->event_watchers); watcher; watcher = next) {
        next = LIST_NEXT(watcher, link);
        if (!node || strcmp(watcher->node, node) == 0)
            drop(watcher);
    }
}
