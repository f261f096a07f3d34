#include "daemon/core/state/history.h"

#include <assert.h>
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
    message_free(history->archive[index]);
    history->archive_count--;
    memmove(history->archive + index, history->archive + index + 1,
            (history->archive_count - index) * sizeof(Rg__Event *));
}

/* From the newest, since a burst is of one user. */
static void make_room(struct history *history, uint32_t uid)
{
    size_t own = 0, oldest_own = history->archive_count;
    while (oldest_own > 0 && own < ARCHIVE_EVENTS_PER_USER_MAX)
        own += history->archive[--oldest_own]->uid == uid;
    if (own == ARCHIVE_EVENTS_PER_USER_MAX)
        drop_archived(history, oldest_own);
    else if (history->archive_count == ARCHIVE_EVENTS_MAX)
        drop_archived(history, 0);
}

void history_archive(struct history *history, Rg__Event *event)
{
    size_t count = history->archive_count;
    if (event->sequence > history->forgotten ||
        (count > 0 && event->sequence <= history->archive[count - 1]->sequence)) {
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
    uint64_t held = history->latest - history->forgotten;
    if (held == HISTORY_EVENTS_MAX) {
        Rg__Event *oldest = history_at(history, history_oldest(history));
        history->forgotten++;
        history_archive(history, oldest);
    } else if (held == history->capacity) {
        grow(history);
    }
    event->sequence = ++history->latest;
    history->ring[event->sequence % history->capacity] = message_clone(&event->base);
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
    size_t older = 0;
    for (size_t end = history->archive_count; older < end;) {
        size_t middle = (older + end) / 2;
        if (history->archive[middle]->sequence < sequence)
            older = middle + 1;
        else
            end = middle;
    }
    return older > 0 ? history->archive[older - 1] : NULL;
}

void history_free(struct history *history)
{
    for (uint64_t sequence = history_oldest(history); sequence <= history->latest; sequence++)
        message_free(history_at(history, sequence));
    while (history->archive_count > 0)
        message_free(history->archive[--history->archive_count]);
    free(history->archive);
    free(history->ring);
    *history = (struct history){0};
}
