#include "daemon/consensus/journal.h"

#include <assert.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/consensus/frames.h"
#include "daemon/core/base.h"
#include "proto/text.h"

static const char file_name[] = "log";

uint64_t journal_last_index(const struct journal *journal)
{
    return journal->first_index + journal->count - 1;
}

Store__Entry *journal_entry(const struct journal *journal, uint64_t index)
{
    assert(index >= journal->first_index && index <= journal_last_index(journal));
    return journal->entries[index - journal->first_index];
}

uint64_t journal_term_at(const struct journal *journal, uint64_t index)
{
    if (index >= journal->first_index && index <= journal_last_index(journal))
        return journal_entry(journal, index)->term;
    return index == journal->snapshot->index ? journal->snapshot->term : 0;
}

const Store__Configuration *journal_configuration_at(const struct journal *journal, uint64_t index,
                                                     uint64_t *since_index)
{
    for (*since_index = index; *since_index > journal->snapshot->index; --*since_index) {
        const Store__Configuration *configuration = entry_configuration(journal_entry(journal, *since_index));
        if (configuration)
            return configuration;
    }
    *since_index = journal->snapshot->configuration_index;
    return journal->snapshot->configuration;
}

static void find_configuration(struct journal *journal)
{
    journal->configuration =
        journal_configuration_at(journal, journal_last_index(journal), &journal->configuration_index);
}

void journal_set_identity(struct journal *journal, const Store__Identity *identity)
{
    Store__Identity *old = journal->identity;
    journal->identity = message_clone(&identity->base);
    message_free(old);
    journal->promises++;
    journal->needs_new_file = true;
}

void journal_set_vote(struct journal *journal, uint64_t term, uint64_t voted_for)
{
    journal->promises += term != journal->term || voted_for != journal->voted_for;
    journal->term = term;
    journal->voted_for = voted_for;
}

/* What the disk holds or is being given beyond the index no longer counts. */
static void drop_after(struct journal *journal, uint64_t index)
{
    while (journal->count > 0 && journal_last_index(journal) > index)
        message_free(journal->entries[--journal->count]);
    if (journal->stored.index > index)
        journal->stored.index = index;
    if (journal->writing.index > index)
        journal->writing.index = index;
}

void journal_put(struct journal *journal, uint64_t index, Store__Entry *entry)
{
    assert(index > journal->snapshot->index && index <= journal_last_index(journal) + 1);
    drop_after(journal, index - 1);
    if (journal->count == journal->capacity) {
        journal->capacity = 2 * journal->capacity + 16;
        journal->entries = reallocate(journal->entries, journal->capacity, sizeof(Store__Entry *));
    }
    journal->entries[journal->count++] = entry;
    if (entry_configuration(entry) || journal->configuration_index >= index)
        find_configuration(journal);
}

static void set_snapshot(struct journal *journal, const Store__Snapshot *snapshot)
{
    Store__Snapshot *old = journal->snapshot;
    journal->snapshot = message_clone(&snapshot->base);
    message_free(old);
    journal->needs_new_file = true;
    find_configuration(journal);
}

void journal_compact(struct journal *journal, const Store__Snapshot *snapshot, size_t trailing)
{
    assert(snapshot->index <= journal->stored.index);
    set_snapshot(journal, snapshot);
    size_t dropped = 0;
    for (; journal->first_index + dropped + trailing <= snapshot->index; dropped++)
        message_free(journal->entries[dropped]);
    journal->first_index += dropped;
    journal->count -= dropped;
    memmove(journal->entries, journal->entries + dropped, journal->count * sizeof(Store__Entry *));
}

void journal_install(struct journal *journal, const Store__Snapshot *snapshot)
{
    drop_after(journal, 0);
    journal->first_index = snapshot->index + 1;
    set_snapshot(journal, snapshot);
}

static void start_write(struct journal *journal)
{
    bool whole = journal->needs_new_file;
    Store__Record record = STORE__RECORD__INIT;
    record.term = journal->term;
    record.voted_for = journal->voted_for;
    if (whole) {
        record.identity = journal->identity;
        record.snapshot = journal->snapshot;
    }
    uint64_t last_index = journal_last_index(journal);
    uint64_t known_index = whole && journal->snapshot ? journal->snapshot->index : journal->stored.index;
    if (known_index < last_index) {
        record.first_index = known_index + 1;
        record.entries = journal->entries + (record.first_index - journal->first_index);
        record.n_entries = last_index - known_index;
    }

    struct disk_write write = {.operation = whole ? DISK_REPLACE : DISK_APPEND,
                               .file = file_name,
                               .offset = whole ? 0 : journal->stored.file_size};
    write.bytes = frames_pack(&record.base, whole, &write.size);
    journal->writing = (struct journal_extent){last_index, journal->promises, write.offset + write.size};
    journal->activity = whole ? JOURNAL_REPLACING : JOURNAL_APPENDING;
    journal->needs_new_file = false;
    journal->disk->start(journal->disk, write);
}

static bool collect_write(struct journal *journal, uint64_t now_ms)
{
    int error;
    if (!journal->disk->finished(journal->disk, &error))
        return false;
    journal->error = error;
    if (error) {
        journal->needs_new_file |= journal->activity == JOURNAL_REPLACING;
        journal->retry_ms = now_ms + JOURNAL_RETRY_MS;
    } else {
        journal->stored = journal->writing;
    }
    journal->activity = JOURNAL_IDLE;
    return true;
}

bool journal_sync(struct journal *journal, uint64_t now_ms)
{
    if (journal->activity != JOURNAL_IDLE)
        return collect_write(journal, now_ms);
    bool behind = journal->needs_new_file || journal->stored.promises < journal->promises ||
                  journal->stored.index < journal_last_index(journal);
    if (!behind || now_ms < journal->retry_ms)
        return false;
    start_write(journal);
    return true;
}

static bool replay_beginning(struct journal *journal, const Store__Record *record)
{
    const Store__Identity *identity = record->identity;
    if (!identity || identity->id == 0 || !name_is_valid(identity->node))
        return false;
    journal_set_identity(journal, identity);
    if (identity->cluster == 0)
        return true;
    if (!configuration_is_valid(identity->founding) || !snapshot_is_valid(record->snapshot, record->term))
        return false;
    journal_install(journal, record->snapshot);
    return true;
}

static bool replay_entries(struct journal *journal, Store__Record *record)
{
    if (!journal->snapshot || record->first_index <= journal->snapshot->index)
        return false;
    uint64_t previous_term = journal_term_at(journal, record->first_index - 1);
    if (previous_term == 0 ||
        !entries_are_valid(record->entries, record->n_entries, previous_term, record->term))
        return false;
    for (size_t i = 0; i < record->n_entries; i++)
        journal_put(journal, record->first_index + i, record->entries[i]);
    record->n_entries = 0; /* the journal has taken them over */
    return true;
}

static bool replay(struct journal *journal, ProtobufCBinaryData bytes)
{
    Store__Record *record =
        message_unpack(&store__record__descriptor, &unfailing_allocator, bytes.len, bytes.data);
    bool valid = record && record->term >= journal->term && record->term <= COUNTER_MAX &&
                 (journal->identity || replay_beginning(journal, record)) &&
                 (record->n_entries == 0 || replay_entries(journal, record));
    if (valid)
        journal_set_vote(journal, record->term, record->voted_for);
    message_free(record);
    return valid;
}

static bool report_damage(const struct journal *journal, size_t offset, char error[TEXT_BYTES_MAX])
{
    snprintf(error, TEXT_BYTES_MAX,
             "%s/%s is damaged at byte %zu. Move the folder away and start again; if there are other voters, "
             "then run `regroup voter replace`",
             journal->disk->place, file_name, offset);
    return false;
}

static bool replay_file(struct journal *journal, const uint8_t *file, size_t size, char error[TEXT_BYTES_MAX])
{
    uint32_t version;
    if (!frames_version(file, size, &version))
        return report_damage(journal, 0, error);
    if (version != FRAMES_VERSION) {
        snprintf(error, TEXT_BYTES_MAX,
                 "%s/%s has format version %u, and this regroupd reads only version %d", journal->disk->place,
                 file_name, version, FRAMES_VERSION);
        return false;
    }
    struct frames_reader reader = {file, size, FRAMES_HEADER_BYTES};
    for (;;) {
        size_t offset = reader.offset;
        ProtobufCBinaryData record;
        enum frames_result result = frames_next(&reader, &record);
        /* The first record comes with the file, so no crash can tear it. */
        if (result == FRAMES_END && journal->identity)
            break;
        if (result != FRAMES_RECORD || !replay(journal, record))
            return report_damage(journal, offset, error);
    }
    journal->stored = (struct journal_extent){journal_last_index(journal), journal->promises, reader.offset};
    journal->needs_new_file = false;
    return true;
}

bool journal_open(struct journal *journal, struct disk *disk, char error[TEXT_BYTES_MAX])
{
    *journal = (struct journal){.disk = disk, .first_index = 1};
    uint8_t *file;
    size_t size;
    int failure = disk->read(disk, file_name, &file, &size);
    if (failure == ENOENT)
        return true;
    if (failure) {
        snprintf(error, TEXT_BYTES_MAX, "cannot read %s/%s: %s", disk->place, file_name, strerror(failure));
        return false;
    }
    bool good = replay_file(journal, file, size, error);
    free(file);
    if (!good)
        journal_close(journal);
    return good;
}

void journal_close(struct journal *journal)
{
    drop_after(journal, 0);
    free(journal->entries);
    message_free(journal->identity);
    message_free(journal->snapshot);
}
