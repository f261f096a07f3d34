/* Each node's latest failures, and the quarantines that follow from them. A zeroed list is empty.
 *
 * A program can bring its node down, as by exhausting its memory. So while some user had members on the node
 * at every failure, the quarantine bars only such users. It bars everybody if there is none. */
#ifndef DAEMON_CORE_STATE_QUARANTINES_H
#define DAEMON_CORE_STATE_QUARANTINES_H

#include <stdbool.h>

#include "log.pb-c.h"

enum {
    NODE_RECORDS_MAX = 4096, /* then a further node's failures go uncounted, until a record has expired */
    NODE_FAILURES_MAX = 16,  /* in one record; then the oldest goes */
    FAILURE_USERS_MAX = 64,  /* in one failure */
    QUARANTINED_MAX = 256,
};

struct quarantines {
    Rg__NodeRecord **records; /* by node */
    size_t record_count;
};

/* NULL if the node has no failure on record. */
const Rg__NodeRecord *quarantines_find_record(const struct quarantines *quarantines, const char *node);

/* NULL unless the node is quarantined. */
const Rg__NodeRecord *quarantines_find(const struct quarantines *quarantines, const char *node);

bool quarantine_bars(const Rg__NodeRecord *record, uint32_t uid);

/* Records the failure, and quarantines the node if that is due. Returns false if there is no room. */
bool quarantines_count_failure(struct quarantines *quarantines, const Rg__CountedFailure *counted);

/* Also forgets the node's failures, so that it starts afresh. */
void quarantines_lift(struct quarantines *quarantines, const char *node);

/* Stores a copy of a snapshot's record. */
void quarantines_restore(struct quarantines *quarantines, const Rg__NodeRecord *record);

void quarantines_free(struct quarantines *quarantines);

bool node_failure_is_sound(const Rg__NodeFailure *failure);
bool node_record_is_sound(const Rg__NodeRecord *record);

#endif
