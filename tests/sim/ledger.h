/* The simulator's own reading of the committed log, against which the promises are checked. It works the
 * views out for itself, so that a mistake in the daemon's state cannot hide itself. */
#ifndef TESTS_SIM_LEDGER_H
#define TESTS_SIM_LEDGER_H

#include "tests/sim/sim.h"

enum { ENTRIES_MAX = 1024, TERMS_MAX = 1024, REQUESTS_MAX = 256 };

/* One member's entry in a view. */
struct ledger_member {
    struct worker *worker; /* the simulated process */
    uint32_t id, place;
    uint32_t buddy;       /* its place */
    uint32_t since_epoch; /* 0 for a founder */
    uint64_t session_id;
    uint64_t rounds; /* that the view says it has committed */
    bool lacks_state;
};

/* One view, and what the members did in it. */
struct ledger_view {
    uint32_t epoch;
    uint32_t copies_epoch; /* with buddies: of the latest earlier view whose sync it takes, or 1 */
    struct ledger_member entries[WORKERS_MAX]; /* by rank */
    size_t size;
    unsigned members; /* a bit for each worker */
    uint64_t rounds;  /* from which the view starts */
    bool owes_sync, deferred, awaits_newcomers;
    uint32_t failed_trials;
    bool has_last_retry; /* if this one is in vain too, somebody has to go */
    uint8_t token[TOKEN_BYTES];

    unsigned seen_by;               /* a bit for each worker that got it */
    uint64_t agreed;                /* the highest round that one has committed and all voted on */
    bool sync_is_undone;            /* by the next view, under rule 7 */
    uint64_t refused[WORKERS_MAX];  /* the round that failed for each; 0 if none */
    uint64_t finished[WORKERS_MAX]; /* the latest whose work each has done */
    /* For each, the latest round that it committed which all voted on and which was no step. */
    uint64_t side_round[WORKERS_MAX];
};

/* A planned change, as it was asked for. */
struct ledger_request {
    Rg__Rule rule;
    uint32_t epoch, subgroup;
    int split;    /* -1 for the group */
    uint64_t ids; /* a bit for each */
    bool now;
    const struct worker *asker; /* NULL for the operator */
    bool is_refused, is_stored;
};

struct ledger {
    uint64_t entries, entry_hashes[ENTRIES_MAX];
    const struct sim_daemon *leaders[TERMS_MAX];
    uint64_t group;
    uint32_t epoch; /* of the latest committed view */
    bool is_over;
    bool was_seen; /* by a member */
    struct ledger_view views[EPOCHS_MAX];
    Rg__Rule departed_by[WORKERS_MAX];   /* each worker's latest */
    uint64_t floor;                      /* no view may take this round back */
    uint64_t leavers_round[WORKERS_MAX]; /* nor this one, once the log shows that the worker has left */
    uint64_t short_since_us;             /* when it began to wait for newcomers */

    struct ledger_request requests[REQUESTS_MAX];
    size_t request_count;
    unsigned ordered_splits, splits;       /* a bit for each that the log has asked for; that the view has */
    uint64_t out_of_split[SIM_SPLITS_MAX]; /* a bit for each id */
    /* A bit for each daemon: now, at some time since the latest view, and ever. */
    unsigned drained, lately_drained, ever_drained;
};

extern struct ledger ledger;

/* ledger.c */

void ledger_see_entry(uint64_t index, const uint8_t *bytes, size_t size);
void ledger_see_leader(const struct sim_daemon *daemon, uint64_t term);

/* Each is NULL if that view has no such member. */
const struct ledger_member *ledger_member(uint32_t epoch, const struct worker *worker);
const struct ledger_member *ledger_member_of_id(uint32_t epoch, uint32_t id);
bool ledger_is_survivor(const struct worker *worker);

/* Whether it is a member of the latest view under the id that it had in this one. */
bool ledger_has_survived(const struct worker *worker, uint32_t epoch);

/* Of these members of the view, those whose units they fill. */
unsigned ledger_whole_units(const struct ledger_view *record, unsigned members);

/* Whether these members of the view hold all of the state; and whether they have min_size in whole units that
 * do. */
bool ledger_holds_state(const struct ledger_view *record, unsigned members);
bool ledger_can_go_on(const struct ledger_view *record, unsigned members);

/* The same, if the others first hand them their ranks' own state. */
bool ledger_could_take_over(const struct ledger_view *record, unsigned members);

/* planned_changes.c: planned changes, from the request to the view that carries them out. */

void planned_changes_see_request(const struct worker *asker, const Rg__PlannedChange *change);
void planned_changes_see_change_reply(const struct worker *asker, bool accepted);
void planned_changes_see_stored(const Rg__PlannedChange *change);
void planned_changes_see_view(const Rg__View *view);

/* The ids, as bits, that stored changes with this rule remove from the group. */
uint64_t planned_changes_removing(Rg__Rule rule);
bool planned_changes_any_is_urgent(void);

/* NULL, or a change that the group could make and has not. */
const char *planned_changes_owed(void);

/* changes.c: checks a view that is about to follow the ledger's latest. */

void changes_check(const Rg__View *view, const struct ledger_view *next);
void changes_require_fenced(unsigned members, uint32_t epoch, const char *occasion);

/* copies.c */

/* Whether these members of the view have every rank's own state. They do in a job without buddies. */
bool copies_are_held(const struct ledger_view *record, unsigned members);

/* The same, without a sync that is only prepared, of which the daemons learn nothing before a fence. */
bool copies_are_known_to_be_held(const struct ledger_view *record, unsigned members);
/* Rule 7: whether the next view must undo the latest one's sync, since no survivor has committed that and it
 * gave some state only to members that have gone. */
bool copies_need_sync_undone(const struct ledger_view *next);
void copies_check_view(const Rg__View *view, const struct ledger_view *next);
void copies_found(void);

/* history.c */

/* Whether it has a whole state, of whichever round, that it got as this member. */
bool history_is_held(const struct ledger_member *entry);
void history_check_view(const Rg__View *view, const struct ledger_view *next);

#endif
