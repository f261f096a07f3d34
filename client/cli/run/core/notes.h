/* What this task has to tell the job's tasks, itself included, and what it makes of their notes. roster.h
 * explains notes. No I/O. */
#ifndef CLIENT_CLI_RUN_CORE_NOTES_H
#define CLIENT_CLI_RUN_CORE_NOTES_H

#include <stdbool.h>
#include <stdint.h>

#include "client.pb-c.h"
#include "client/cli/output/fixed_text.h"
#include "client/cli/run/core/job.h"

enum { LOST_TASKS_MAX = 1000 }; /* in one verdict, which must fit in a query */

/* A note that is yet to be told. */
struct note_draft {
    Rg__TaskNote__Kind kind; /* UNKNOWN, which is 0, if there is nothing to tell */
    uint32_t epoch;
    uint64_t step;
    uint32_t count;
    struct fixed_text text;
    uint32_t lost_tasks[LOST_TASKS_MAX];
    uint32_t lost_task_count;
    uint64_t claimant;               /* 0 stands for this task's own */
    Rg__TaskNote__Standing standing; /* of a welcome */
};

/* The result points into the draft, whose text it cuts to what a note holds. */
Rg__TaskNote notes_complete(const struct run_job *job, struct note_draft *draft);

void notes_receive(struct run_job *job, const Rg__TaskNote *note);

/* Gives each crash of this task's members once, since no other task sees their exits. */
struct note_draft notes_take_crash(struct run_job *job);

/* How far this task has come with the start, if that is due to be told or repeated. Call it after every
 * change, and at notes_progress_ms. */
struct note_draft notes_take_progress(struct run_job *job, int64_t now_ms);
int64_t notes_progress_ms(const struct run_job *job);

#endif
