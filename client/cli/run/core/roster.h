/* What the tasks of a job have told each other about its current start. No I/O.
 *
 * They do so in *notes*, which the daemons put among the group's events. So every task reads the same notes
 * in the same order, its own too, and a task without a quorum can neither write nor read one. A task that has
 * no other hands its notes straight to itself. Notes name a task by its *seat*: its number in the first
 * start, counted host by host. */
#ifndef CLIENT_CLI_RUN_CORE_ROSTER_H
#define CLIENT_CLI_RUN_CORE_ROSTER_H

#include <stdbool.h>
#include <stdint.h>

#include "client.pb-c.h"
#include "client/cli/output/fixed_text.h"
#include "client/cli/run/config/task_map.h"

#define NO_SEAT UINT32_MAX

/* roster.c has the table. */
enum seat_state {
    SEAT_SILENT,    /* nothing has been heard of it in this start */
    SEAT_STOPPING,  /* it knows of a failure, and waits for its processes to end */
    SEAT_ENDED,     /* its processes are gone, and it waits for the verdict */
    SEAT_SIGNALLED, /* it was asked to stop, and takes part in no later start */
    SEAT_EMPTY,     /* this start does without it */
};

struct roster_seat {
    enum seat_state state;
    uint32_t supply_epoch; /* in which it last counted its newcomers, or 0 */
    uint32_t supply;       /* how many may yet come from it */
    bool is_restricted;    /* a drain or a failed GPU keeps it out of the next start */
    bool is_evicted;       /* it has said so since the group last recovered */
};

enum start_verdict { VERDICT_OPEN, VERDICT_RESTART, VERDICT_GIVE_UP };

struct task_roster {
    struct roster_seat *seats;
    uint32_t seat_count;
    uint32_t own_seat;

    /* Each is the first of its kind, or empty. */
    struct fixed_text failure;
    struct fixed_text refusal; /* a failure that forbids a restart */
    struct fixed_text restriction;
    struct fixed_text signal; /* why a task has left, unless the group has gone on without it */

    uint32_t returns; /* how often a task has come back, in all starts */
    uint32_t evicted; /* seats */
    bool any_succeeded;
    bool any_signalled;
    uint32_t supply_epoch; /* the latest in which any task has counted its newcomers */

    /* The first verdict in the log binds all tasks. A restart has emptied the seats that it does without. */
    enum start_verdict verdict;
    struct fixed_text verdict_text; /* the cause of a restart; or why there is none, if that needs saying */
    uint32_t verdict_count;         /* of the restarts since the job last got further, this one included */
};

void roster_init(struct task_roster *roster, const struct task_map *map);
void roster_free(struct task_roster *roster);

uint32_t roster_seat_of(const struct task_map *map, struct task_id task);
struct task_id roster_task_of(const struct task_map *map, uint32_t seat);

/* start is the number of restarts so far. Returns false for a note that is out of date or out of place. */
bool roster_note(struct task_roster *roster, const Rg__TaskNote *note, uint32_t start);

/* Another task has come back, so whatever was known of its seat is about its earlier run. */
void roster_note_return(struct task_roster *roster, uint32_t seat);

/* For this task, when it comes back. Its own seat is not left empty. */
void roster_take_empty_seats(struct task_roster *roster, const Rg__TaskNote *welcome);

/* This task is out of the job, and takes no further note. */
void roster_leave(struct task_roster *roster);

/* The group has recovered, so a task that left before is only a loss like any other. */
void roster_note_recovery(struct task_roster *roster);

/* Forgets all but the empty seats. */
void roster_start_again(struct task_roster *roster);

/* The state that a note of this kind leads to; SEAT_SILENT for one that leads to none. */
enum seat_state roster_state_after(Rg__TaskNote__Kind kind);

/* Whether it is a task of this start that has not left. */
bool roster_is_present(const struct task_roster *roster, uint32_t seat);

/* Whether the job has been started again without this task. */
bool roster_leaves_out_own_task(const struct task_roster *roster);

#endif
