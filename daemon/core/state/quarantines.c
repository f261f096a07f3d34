#include "daemon/core/state/quarantines.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "daemon/core/base.h"
#include "proto/envelope.h"
#include "proto/text.h"

bool node_failure_is_sound(const Rg__NodeFailure *failure)
{
    return failure && failure->time_us > 0 && failure->n_uids <= FAILURE_USERS_MAX;
}

bool node_record_is_sound(const Rg__NodeRecord *record)
{
    for (size_t i = 0; i < record->n_failures; i++)
        if (!node_failure_is_sound(record->failures[i]))
            return false;
    return name_is_valid(record->node) && record->n_failures > 0 && record->n_failures <= NODE_FAILURES_MAX;
}

/* ---- The list ---- */

/* The index at which the node's record is, or would go. */
static size_t place_of(const struct quarantines *quarantines, const char *node)
{
    size_t low = 0;
    size_t high = quarantines->record_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (strcmp(quarantines->records[middle]->node, node) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const Rg__NodeRecord *quarantines_find_record(const struct quarantines *quarantines, const char *node)
{
    size_t at = place_of(quarantines, node);
    bool is_there = at < quarantines->record_count && strcmp(quarantines->records[at]->node, node) == 0;
    return is_there ? quarantines->records[at] : NULL;
}

const Rg__NodeRecord *quarantines_find(const struct quarantines *quarantines, const char *node)
{
    const Rg__NodeRecord *record = quarantines_find_record(quarantines, node);
    return record && record->quarantined_us ? record : NULL;
}

/* The record may borrow from the one that it replaces. */
static bool store(struct quarantines *quarantines, const Rg__NodeRecord *record)
{
    size_t at = place_of(quarantines, record->node);
    bool is_new = !quarantines_find_record(quarantines, record->node);
    if (is_new && quarantines->record_count == NODE_RECORDS_MAX)
        return false;
    Rg__NodeRecord *copy = message_clone(&record->base);
    if (is_new) {
        quarantines->records =
            reallocate(quarantines->records, quarantines->record_count + 1, sizeof(Rg__NodeRecord *));
        memmove(quarantines->records + at + 1, quarantines->records + at,
                (quarantines->record_count++ - at) * sizeof(Rg__NodeRecord *));
    } else {
        message_free(quarantines->records[at]);
    }
    quarantines->records[at] = copy;
    return true;
}

void quarantines_restore(struct quarantines *quarantines, const Rg__NodeRecord *record)
{
    store(quarantines, record);
}

void quarantines_lift(struct quarantines *quarantines, const char *node)
{
    if (!quarantines_find_record(quarantines, node))
        return;
    size_t at = place_of(quarantines, node);
    message_free(quarantines->records[at]);
    memmove(quarantines->records + at, quarantines->records + at + 1,
            (--quarantines->record_count - at) * sizeof(Rg__NodeRecord *));
}

void quarantines_free(struct quarantines *quarantines)
{
    for (size_t i = 0; i < quarantines->record_count; i++)
        message_free(quarantines->records[i]);
    free(quarantines->records);
    *quarantines = (struct quarantines){0};
}

/* ---- The rule ---- */

static bool has_uid(const uint32_t *uids, size_t count, uint32_t uid)
{
    for (size_t i = 0; i < count; i++)
        if (uids[i] == uid)
            return true;
    return false;
}

bool quarantine_bars(const Rg__NodeRecord *record, uint32_t uid)
{
    return record->bars_everybody || has_uid(record->barred_uids, record->n_barred_uids, uid);
}

static void forget_expired(struct quarantines *quarantines, int64_t window_start_us)
{
    size_t kept = 0;
    for (size_t i = 0; i < quarantines->record_count; i++) {
        Rg__NodeRecord *record = quarantines->records[i];
        if (record->quarantined_us || record->failures[record->n_failures - 1]->time_us >= window_start_us)
            quarantines->records[kept++] = record;
        else
            message_free(record);
    }
    quarantines->record_count = kept;
}

static size_t count_quarantined(const struct quarantines *quarantines)
{
    size_t count = 0;
    for (size_t i = 0; i < quarantines->record_count; i++)
        if (quarantines->records[i]->quarantined_us)
            count++;
    return count;
}

/* The users who had members on the node at each of these failures. Returns how many there are. */
static size_t find_suspects(Rg__NodeFailure *const *failures, size_t count,
                            uint32_t suspects[FAILURE_USERS_MAX])
{
    assert(count > 0 && failures[0]->n_uids <= FAILURE_USERS_MAX);
    size_t found = 0;
    for (size_t i = 0; i < failures[0]->n_uids; i++) {
        uint32_t uid = failures[0]->uids[i];
        size_t present = 1;
        while (present < count && has_uid(failures[present]->uids, failures[present]->n_uids, uid))
            present++;
        if (present == count)
            suspects[found++] = uid;
    }
    return found;
}

static void widen_unless_explained(Rg__NodeRecord *record, const uint32_t *suspects, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (quarantine_bars(record, suspects[i]))
            return;
    record->bars_everybody = true;
    record->n_barred_uids = 0;
}

bool quarantines_count_failure(struct quarantines *quarantines, const Rg__CountedFailure *counted)
{
    assert(node_failure_is_sound(counted->failure));
    int64_t window_start_us = counted->failure->time_us - (int64_t)counted->window_ms * 1000;
    forget_expired(quarantines, window_start_us);
    const Rg__NodeRecord *earlier = quarantines_find_record(quarantines, counted->node);
    Rg__NodeRecord record = earlier ? *earlier : *MESSAGE(NodeRecord, node_record, .node = counted->node);

    /* The failures that led to a quarantine stay as its evidence. */
    Rg__NodeFailure *failures[NODE_FAILURES_MAX];
    size_t count = 0;
    for (size_t i = record.n_failures == NODE_FAILURES_MAX ? 1 : 0; i < record.n_failures; i++)
        if (record.quarantined_us || record.failures[i]->time_us >= window_start_us)
            failures[count++] = record.failures[i];
    failures[count++] = counted->failure;
    record.failures = failures;
    record.n_failures = count;

    size_t recent = 1;
    while (recent < count && failures[count - recent - 1]->time_us >= window_start_us)
        recent++;
    uint32_t suspects[FAILURE_USERS_MAX];
    size_t suspect_count = find_suspects(failures + count - recent, recent, suspects);
    bool keeps_failing = recent >= counted->quarantine_after;
    if (keeps_failing && record.quarantined_us) {
        widen_unless_explained(&record, suspects, suspect_count);
    } else if (keeps_failing &&
               count_quarantined(quarantines) < MIN(counted->quarantined_max, (uint32_t)QUARANTINED_MAX)) {
        record.quarantined_us = counted->failure->time_us;
        record.bars_everybody = suspect_count == 0;
        record.barred_uids = suspects;
        record.n_barred_uids = suspect_count;
    }
    return store(quarantines, &record);
}
