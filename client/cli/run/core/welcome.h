/* How the tasks of a job answer one that comes back. arrival.h has the asker's side. No I/O. */
#ifndef CLIENT_CLI_RUN_CORE_WELCOME_H
#define CLIENT_CLI_RUN_CORE_WELCOME_H

#include <stdbool.h>
#include <stdint.h>

#include "client/cli/run/core/job.h"
#include "client/cli/run/core/notes.h"

/* Returns false for a note that is not about an arrival. */
bool welcome_receive(struct run_job *job, const Rg__TaskNote *note);

/* The answer that is due, if any. The job has been given every event up to that sequence. Call it after every
 * change, and at *again_ms. */
struct note_draft welcome_take_answer(struct run_job *job, uint64_t sequence, int64_t now_ms,
                                      int64_t *again_ms);

/* Whether the job has formed a group, and is not about to end. A command that is run again now is then a
 * node's that has come back, and not the next job of a script. */
bool welcome_is_certain(const struct run_job *job);

#endif
