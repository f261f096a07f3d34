/* Whether a task that has just been launched founds its job, comes back to it, or is too late. No I/O.
 *
 * The command is the same in each case, so the task first reads the events under the job's name.
 *
 * - Private daemons have only this job's. If those show no start, each task says that it is READY, and the
 *   founders start once all have. So no task starts them alone, even in a cluster that has lost its log.
 * - Shared daemons also have those of earlier launches. A task starts its founders at once, unless a group
 *   runs, or the last one has lost this task. For a program that never joins, see launches.h.
 *
 * Otherwise it is ASKING. A task of the job answers with a WELCOME, which says how the job stands, or with
 * TAKEN if it is the very task that the asker would replace. The asker then says that it has RETURNED, and
 * holds the seat from that note on. An earlier holder that was only slow reads the same note, and leaves. If
 * every task asks, none is left of the earlier job, and this is a new launch. */
#ifndef CLIENT_CLI_RUN_CORE_ARRIVAL_H
#define CLIENT_CLI_RUN_CORE_ARRIVAL_H

#include <stdbool.h>
#include <stdint.h>

#include "client/cli/run/core/job.h"
#include "client/cli/run/core/notes.h"

/* What the daemon's answers show at present. */
struct arrival_facts {
    bool group_runs;           /* one of this name has formed, and is not over */
    bool seat_is_in_use;       /* members of an earlier holder are in it, or that holder's drain stands */
    bool all_daemons_are_up;   /* private ones */
    bool other_tasks_are_done; /* with private daemons: each has published its outcome, or is lost */
    bool is_voter;             /* likewise: the cluster has one of this task's name */
    bool lacks_voters;         /* and fewer are up than the job started with */
};

/* For a job of several tasks, before it is given any event. The claimant is random, and not 0. */
void arrival_begin(struct run_job *job, uint64_t claimant);

/* While this holds, the events go to arrival_note_event, and not to the job. */
bool arrival_is_open(const struct run_job *job);
void arrival_note_event(struct run_job *job, const Rg__Event *event, bool is_local);

/* Call it after every change, and at *again_ms, once every event up to the facts has been noted. Returns the
 * note to tell, which may be empty. */
struct note_draft arrival_review(struct run_job *job, struct arrival_facts facts, int64_t now_ms,
                                 int64_t *again_ms);

/* What a task of several tells once it has its part, and as it exits with this code. Either may be empty. */
struct note_draft arrival_note_of_start(const struct run_job *job);
struct note_draft arrival_note_of_end(const struct run_job *job, int code);

/* The seat of a task that has yet to say that it is ready, or NO_SEAT. */
uint32_t arrival_first_unready(const struct run_job *job);

/* This task's outcome in ARRIVAL_TOO_LATE. has_published: its earlier run has told the others its own. */
struct job_outcome arrival_late_outcome(const struct run_job *job, bool has_published);

#endif
