/* Finds a group that waits for newcomers which nobody will start. No I/O.
 *
 * A task's *supply* is the number of newcomers that may yet come from it, and are not at the daemon already.
 * A task that has reason to doubt tells its supply, and the others answer with theirs. One that does not
 * answer may only be cut off, and may come back with replacements, so the group then waits out its
 * newcomer_timeout. */
#ifndef CLIENT_CLI_RUN_CORE_SHORTAGE_H
#define CLIENT_CLI_RUN_CORE_SHORTAGE_H

#include <stdbool.h>
#include <stdint.h>

#include "client.pb-c.h"
#include "client/cli/output/fixed_text.h"
#include "client/cli/run/core/job.h"
#include "client/cli/run/core/notes.h"

/* What the caller is to do. Each part may be empty. */
struct shortage_action {
    uint32_t epoch;            /* of the view that it is about */
    struct note_draft note;    /* to tell the tasks */
    struct fixed_text failure; /* to fail the group with */
    struct fixed_text notice;  /* to tell the user */
};

/* Whether the group may be in that state. If so, the caller passes on its status, and how many of the spares
 * in that are this task's. The action holds only if the job had noted every event up to that status. */
bool shortage_needs_check(const struct run_job *job);
struct shortage_action shortage_review(struct run_job *job, const Rg__GroupStatus *group,
                                       uint32_t own_spares);

#endif
