/* Daemons a to g, with only a consensus each, on a network and a clock that the test drives. Each applies
 * numbered entries to a digest, and every delivery is checked against the one history. */
#ifndef TESTS_UNIT_VOTERS_RIG_H
#define TESTS_UNIT_VOTERS_RIG_H

#include <stdio.h>
#include <stdlib.h>

#include "daemon/consensus/consensus.h"
#include "daemon/core/base.h"
#include "daemon/core/queue.h"
#include "tests/sim/memory_disk.h"
#include "tests/unit/suite.h"

enum { A, B, C, D, E, F, G, DAEMONS };
enum { ELECTION_MS = 100, TICK_MS = 5, HISTORY_MAX = 1 << 14 };

/* A daemon's whole state machine. */
struct applied_entries {
    uint64_t count, digest;
};

struct rig_voter {
    char name[2];
    struct memory_disk *disk;
    struct consensus *consensus; /* NULL while it is down */
    uint64_t due_us;
    bool isolated; /* it neither sends nor receives */
    bool has_heard_of_cluster;

    struct applied_entries applied;
    uint64_t term; /* while it leads */
    unsigned restores, replacements;
    char failure[TEXT_BYTES_MAX]; /* of the last replacement */
    char notices[4096];
};

static struct voters_rig {
    struct rig_voter daemons[DAEMONS];
    struct voters initial_voters;
    uint32_t snapshot_entries, replace_after_ms;
    size_t snapshot_padding;
    uint64_t now_us, random;
    struct queue network; /* tagged with sender and receiver */
    bool (*loses)(struct rig_voter *from, struct rig_voter *to, const struct queue_item *message);
    uint64_t history[HISTORY_MAX], history_count; /* the digest after each entry */
    uint64_t proposed, highest_term;
} rig;

/* Check reports each of its own assertions to another process, which is too slow for these. */
#define REQUIRE(condition) ((condition) ? (void)0 : (void)ck_abort_msg("failed: %s", #condition))

static inline uint64_t draw(uint64_t bound)
{
    rig.random = rig.random * 6364136223846793005U + 1442695040888963407U;
    return (rig.random >> 24) % bound;
}

static inline void on_committed(void *context, const uint8_t *entry, size_t size)
{
    struct applied_entries *applied = &((struct rig_voter *)context)->applied;
    uint64_t number;
    memcpy(&number, entry, sizeof number);
    applied->digest = applied->digest * 1000003 + number + size;
    REQUIRE(applied->count < HISTORY_MAX);
    if (applied->count == rig.history_count)
        rig.history[rig.history_count++] = applied->digest;
    REQUIRE(rig.history[applied->count] == applied->digest);
    applied->count++;
}

static inline void on_leading(void *context, uint64_t term)
{
    struct rig_voter *daemon = context;
    REQUIRE((term == 0) != (daemon->term == 0)); /* gaining and losing the lead alternate */
    for (int i = 0; term && i < DAEMONS; i++)
        REQUIRE(rig.daemons[i].term != term);
    daemon->term = term;
    if (term > rig.highest_term)
        rig.highest_term = term;
}

static inline uint8_t *on_snapshot(void *context, size_t *size)
{
    *size = sizeof(struct applied_entries) + rig.snapshot_padding;
    uint8_t *bytes = allocate(*size, 1);
    memcpy(bytes, &((struct rig_voter *)context)->applied, sizeof(struct applied_entries));
    for (size_t i = sizeof(struct applied_entries); i < *size; i++)
        bytes[i] = i % 251;
    return bytes;
}

static inline void on_restore(void *context, const uint8_t *snapshot, size_t size)
{
    struct rig_voter *daemon = context;
    REQUIRE(!daemon->term && size == sizeof(struct applied_entries) + rig.snapshot_padding);
    for (size_t i = sizeof(struct applied_entries); i < size; i++)
        REQUIRE(snapshot[i] == i % 251);
    memcpy(&daemon->applied, snapshot, sizeof(struct applied_entries));
    REQUIRE(daemon->applied.count == 0 || rig.history[daemon->applied.count - 1] == daemon->applied.digest);
    daemon->restores++;
}

static inline void on_send(void *context, const char *node, const uint8_t *message, size_t size)
{
    REQUIRE(size <= CONSENSUS_MESSAGE_BYTES_MAX);
    uint64_t sender = (struct rig_voter *)context - rig.daemons;
    uint64_t receiver = *node - 'a';
    queue_push(&rig.network, sender * DAEMONS + receiver, message, size);
}

static inline void on_replaced(void *context, const char *failure)
{
    struct rig_voter *daemon = context;
    daemon->replacements++;
    snprintf(daemon->failure, sizeof daemon->failure, "%s", failure ? failure : "");
}

static inline void on_notice(void *context, bool is_trouble, const char *text)
{
    struct rig_voter *daemon = context;
    size_t used = strlen(daemon->notices);
    snprintf(daemon->notices + used, sizeof daemon->notices - used, "%s\n", text);
}

static inline struct voter voter_named(const char *name)
{
    struct voter voter = {0};
    snprintf(voter.name, sizeof voter.name, "%s", name);
    snprintf(voter.address, sizeof voter.address, "%s.test:1", name);
    return voter;
}

/* Any daemon that is up, in the order of their names. */
static inline size_t on_find_candidates(void *context, const struct voters *present,
                                        const struct voters *shunned, struct voter *best)
{
    size_t count = 0;
    for (int i = DAEMONS - 1; i >= 0; i--) {
        const struct rig_voter *daemon = &rig.daemons[i];
        if (!daemon->consensus || daemon->isolated || voters_find(present, daemon->name) ||
            voters_find(shunned, daemon->name))
            continue;
        *best = voter_named(daemon->name);
        count++;
    }
    return count;
}

static inline bool on_has_heard_of_cluster(void *context)
{
    return ((struct rig_voter *)context)->has_heard_of_cluster;
}

static inline void advance(struct rig_voter *daemon)
{
    struct consensus_listener listener = {
        .context = daemon,
        .committed = on_committed,
        .leading = on_leading,
        .snapshot = on_snapshot,
        .restore = on_restore,
        .send = on_send,
        .replaced = on_replaced,
        .notice = on_notice,
        .find_candidates = on_find_candidates,
        .has_heard_of_cluster = on_has_heard_of_cluster,
    };
    daemon->due_us = daemon->consensus->advance(daemon->consensus, rig.now_us, &listener);
    REQUIRE(daemon->due_us > rig.now_us);
}

static inline void set_initial_voters(const char *letters)
{
    rig.initial_voters = (struct voters){0};
    for (; *letters; letters++)
        rig.initial_voters.list[rig.initial_voters.count++] = voter_named((char[]){*letters, 0});
}

/* Returns the error, or "". */
static inline const char *try_start(struct rig_voter *daemon)
{
    static char error[TEXT_BYTES_MAX];
    struct consensus_settings settings = {
        .node = daemon->name,
        .initial_voters = rig.initial_voters,
        .election_timeout_ms = ELECTION_MS,
        .snapshot_entries = rig.snapshot_entries,
        .replace_after_ms = rig.replace_after_ms,
        .seed = draw(UINT64_MAX),
    };
    daemon->consensus = consensus_open(&settings, &daemon->disk->base, error);
    if (!daemon->consensus)
        return error;
    advance(daemon);
    return "";
}

static inline void start(struct rig_voter *daemon)
{
    const char *error = try_start(daemon);
    if (*error)
        ck_abort_msg("%s", error);
}

static inline void crash(struct rig_voter *daemon)
{
    if (daemon->consensus)
        daemon->consensus->destroy(daemon->consensus);
    memory_disk_crash(daemon->disk, draw(UINT64_MAX));
    *daemon = (struct rig_voter){.name = {daemon->name[0]}, .disk = daemon->disk};
}

static inline void wipe(struct rig_voter *daemon)
{
    crash(daemon);
    memory_disk_wipe(daemon->disk);
}

static inline void rig_set_up(void)
{
    memset(&rig, 0, sizeof rig);
    for (int i = 0; i < DAEMONS; i++)
        rig.daemons[i] = (struct rig_voter){.name = {(char)('a' + i)}, .disk = memory_disk_create(true)};
}

static inline void rig_tear_down(void)
{
    for (int i = 0; i < DAEMONS; i++) {
        crash(&rig.daemons[i]);
        memory_disk_destroy(rig.daemons[i].disk);
    }
    queue_clear(&rig.network);
}

static inline void deliver(struct queue_item *message)
{
    struct rig_voter *from = &rig.daemons[message->tag / DAEMONS], *to = &rig.daemons[message->tag % DAEMONS];
    bool is_reachable = to->consensus && !from->isolated && !to->isolated;
    bool is_lost = is_reachable && rig.loses && rig.loses(from, to, message);
    if (is_reachable && !is_lost) {
        to->consensus->receive(to->consensus, from->name, message->bytes, message->size);
        advance(to);
    }
    free(message);
}

/* Takes no time. */
static inline void deliver_all(void)
{
    while (rig.network.first)
        deliver(queue_pop(&rig.network));
}

static inline void pass_tick(void)
{
    rig.now_us += TICK_MS * 1000;
    for (int i = 0; i < DAEMONS; i++)
        if (rig.daemons[i].consensus && rig.daemons[i].due_us <= rig.now_us)
            advance(&rig.daemons[i]);
}

/* Delivers one message, or else lets time pass. */
static inline void take_turn(void)
{
    if (rig.network.first)
        deliver(queue_pop(&rig.network));
    else
        pass_tick();
}

#define RUN_UNTIL(condition)                                                                                 \
    for (uint64_t deadline_us = rig.now_us + 60000000; !(condition); take_turn())                            \
    REQUIRE(rig.now_us < deadline_us && #condition)

static inline void run_for(uint64_t ms)
{
    uint64_t end_us = rig.now_us + ms * 1000;
    RUN_UNTIL(rig.now_us >= end_us && !rig.network.first);
}

/* The one of the latest term, or NULL. */
static inline struct rig_voter *leader(void)
{
    for (int i = 0; i < DAEMONS; i++)
        if (rig.daemons[i].term && rig.daemons[i].term == rig.highest_term)
            return &rig.daemons[i];
    return NULL;
}

/* Counts the initial voters from the leader on. */
static inline struct rig_voter *follower(int number)
{
    return &rig.daemons[(leader() - rig.daemons + number) % rig.initial_voters.count];
}

/* Starts these daemons as a new cluster, and waits for its leader. */
static inline void bootstrap(const char *letters)
{
    set_initial_voters(letters);
    for (; *letters; letters++)
        start(&rig.daemons[*letters - 'a']);
    RUN_UNTIL(leader());
    deliver_all();
}

static inline void propose_sized(struct rig_voter *daemon, size_t size)
{
    uint8_t *entry = allocate(size, 1);
    rig.proposed++;
    memcpy(entry, &rig.proposed, sizeof rig.proposed);
    daemon->consensus->propose(daemon->consensus, entry, size);
    free(entry);
    advance(daemon);
}

static inline void propose(struct rig_voter *daemon)
{
    propose_sized(daemon, sizeof rig.proposed);
}

static inline void commit(int count)
{
    RUN_UNTIL(leader());
    for (struct rig_voter *daemon = leader(); count > 0; count--) {
        uint64_t before = daemon->applied.count;
        propose(daemon);
        RUN_UNTIL(daemon->applied.count > before);
    }
}

static inline void begin_replace(struct rig_voter *by, const char *old_name, const char *new_name)
{
    struct voter voter = voter_named(new_name);
    by->replacements = 0;
    by->consensus->replace(by->consensus, old_name, &voter);
    advance(by);
}

/* Returns the failure, or "". */
static inline const char *replace(const char *old_name, const char *new_name)
{
    RUN_UNTIL(leader());
    struct rig_voter *by = leader();
    begin_replace(by, old_name, new_name);
    RUN_UNTIL(by->replacements);
    return by->failure;
}

static inline bool lists(struct rig_voter *daemon, const char *name)
{
    return voters_find(daemon->consensus->voters(daemon->consensus), name) != NULL;
}

static inline int count_notices(const struct rig_voter *daemon, const char *part)
{
    int count = 0;
    for (const char *at = strstr(daemon->notices, part); at; at = strstr(at + 1, part))
        count++;
    return count;
}

#endif
