/* Sends the daemon this task's notes, and its requests to fail the group. A call waits for the daemon only
 * briefly, and does nothing in an outage: whatever matters is sent again until the events show it. */
#ifndef CLIENT_CLI_RUN_SUPERVISOR_TELLING_H
#define CLIENT_CLI_RUN_SUPERVISOR_TELLING_H

#include <stdint.h>

#include "client/cli/run/core/notes.h"
#include "client/cli/run/supervisor/loop.h"

/* Does nothing with an empty draft. */
void tell_note(struct run_supervisor *self, struct note_draft *draft);

/* Tells of this task's crashes and of its progress, and answers the tasks that come back. Call it after every
 * change. Returns when to call it again. */
int64_t tell_news(struct run_supervisor *self);

/* The request needs only its condition and its reason. */
void tell_failure(struct run_supervisor *self, Rg__FailGroup request);

#endif
