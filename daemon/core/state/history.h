/* The latest events of all groups, and an archive of the last few before those for each user, so that a busy
 * user cannot push out a quiet one's. Together they hold each user's events without a gap. The failures among
 * the events before those are kept apart. A zeroed history is empty. */
#ifndef DAEMON_CORE_STATE_HISTORY_H
#define DAEMON_CORE_STATE_HISTORY_H

#include "daemon/core/state/old_failures.h"
#include "view.pb-c.h"

enum { HISTORY_EVENTS_MAX = 16384, ARCHIVE_EVENTS_PER_USER_MAX = 256, ARCHIVE_EVENTS_MAX = 4096 };

struct history {
    uint64_t latest;     /* the sequence number of the newest event; 0 before the first */
    uint64_t forgotten;  /* the events up to this number have left the ring */
    Rg__Event **ring;    /* each event is at its sequence number modulo the capacity */
    size_t capacity;     /* which grows to HISTORY_EVENTS_MAX */
    Rg__Event **archive; /* oldest first */
    size_t archive_count;
    struct old_failures old_failures; /* that have left the archive */
};

/* Gives the event the next sequence number, and stores a copy. At the bound, the oldest event moves to the
 * archive. */
void history_append(struct history *history, Rg__Event *event);

/* The same, but it takes over the event. */
void history_take(struct history *history, Rg__Event *event);

/* Takes over an event that is older than the ring and newer than the archive, and drops any other. */
void history_archive(struct history *history, Rg__Event *event);

/* The sequence number of the oldest event in the ring, or latest + 1 if the ring is empty. */
uint64_t history_oldest(const struct history *history);

/* The event must be in the ring. */
Rg__Event *history_at(const struct history *history, uint64_t sequence);

/* A walk back through the ring and the archive, which ends with NULL. */
Rg__Event *history_newest(const struct history *history);
Rg__Event *history_before(const struct history *history, uint64_t sequence);

/* How many of these events, which are in order, have at most this sequence number. */
size_t events_count_up_to(Rg__Event *const *events, size_t count, uint64_t sequence);

/* Whether 'regroup run' says there that it starts the job again. */
bool event_is_restart_note(const Rg__Event *event);

void history_free(struct history *history);

#endif
