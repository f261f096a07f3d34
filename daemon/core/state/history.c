#include "daemon/core/state/history.h"

#include <assert.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/core/base.h"

static void grow(struct history *history)
{
    size_t capacity = history->capacity ? 2 * history->capacity : 16;
    Rg__Event **ring = allocate(capacity, sizeof(Rg__Event *));
    for (uint64_t sequence = history_oldest(history); sequence <= history->latest; sequence++)
        ring[sequence % capacity] = history_at(history, sequence);
    free(history->ring);
    history->ring = ring;
    history->capacity = capacity;
}

static void drop_archived(struct history *history, size_t index)
{
    old_failures_add(&history->old_failures, history->archive[index]);
    history->archive_count--;
    memmove(history->archive + index, history->archive + index + 1,
            (history->archive_count - index) * sizeof(Rg__Event *));
}

/* Makes room in the archive for one more event of this user. The count starts at the newest event, since a
 * burst of events tends to be one user's. */
static void make_room(struct history *history, uint32_t uid)
{
    size_t own = 0;
    size_t oldest_own = history->archive_count;
    while (oldest_own > 0 && own < ARCHIVE_EVENTS_PER_USER_MAX) {
        oldest_own--;
        if (history->archive[oldest_own]->uid == uid)
            own++;
    }
    if (own == ARCHIVE_EVENTS_PER_USER_MAX)
        drop_archived(history, oldest_own);
    else if (history->archive_count == ARCHIVE_EVENTS_MAX)
        drop_archived(history, 0);
}

void history_archive(struct history *history, Rg__Event *event)
{
    size_t count = history->archive_count;
    bool is_older_than_the_ring = event->sequence <= history->forgotten;
    bool is_newer_than_the_archive = count == 0 || event->sequence > history->archive[count - 1]->sequence;
    if (!is_older_than_the_ring || !is_newer_than_the_archive) {
        message_free(event);
        return;
    }
    if (!history->archive)
        history->archive = allocate(ARCHIVE_EVENTS_MAX, sizeof(Rg__Event *));
    make_room(history, event->uid);
    history->archive[history->archive_count++] = event;
}

void history_append(struct history *history, Rg__Event *event)
{
    history_take(history, message_clone(&event->base));
    event->sequence = history->latest;
}

void history_take(struct history *history, Rg__Event *event)
{
    uint64_t held = history->latest - history->forgotten;
    if (held == HISTORY_EVENTS_MAX) {
        Rg__Event *oldest = history_at(history, history_oldest(history));
        history->forgotten++;
        history_archive(history, oldest);
    } else if (held == history->capacity) {
        grow(history);
    }
    history->latest++;
    event->sequence = history->latest;
    history->ring[event->sequence % history->capacity] = event;
}

uint64_t history_oldest(const struct history *history)
{
    return history->forgotten + 1;
}

Rg__Event *history_at(const struct history *history, uint64_t sequence)
{
    assert(sequence >= history_oldest(history) && sequence <= history->latest && history->capacity > 0);
    return history->ring[sequence % history->capacity];
}

Rg__Event *history_newest(const struct history *history)
{
    return history_before(history, history->latest + 1);
}

Rg__Event *history_before(const struct history *history, uint64_t sequence)
{
    if (sequence > history_oldest(history))
        return history_at(history, sequence - 1);

    if (sequence == 0)
        return NULL;
    size_t older = events_count_up_to(history->archive, history->archive_count, sequence - 1);
    return older > 0 ? history->archive[older - 1] : NULL;
}

size_t events_count_up_to(Rg__Event *const *events, size_t count, uint64_t sequence)
{
    size_t low = 0;
    while (low < count) {
        size_t middle = (low + count) / 2;
        if (events[middle]->sequence <= sequence)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

bool event_is_restart_note(const Rg__Event *event)
{
    return event->note && (event->note->kind == RG__TASK_NOTE__KIND__RESTART ||
                           event->note->kind == RG__TASK_NOTE__KIND__RESTART_OF_ONE_TASK);
}

void history_free(struct history *history)
{
    for (uint64_t sequence = history_oldest(history); sequence <= history->latest; sequence++)
        message_free(history_at(history, sequence));
    for (size_t i = 0; i < history->archive_count; i++)
        message_free(history->archive[i]);
    free(history->archive);
    free(history->ring);
    old_failures_free(&history->old_failures);
    *history = (struct history){0};
}
