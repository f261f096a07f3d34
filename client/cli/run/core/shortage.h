/* Finds a group that waits for newcomers which nobody will start. No I/O.
 *
 * A task's *supply* is the number of newcomers that may yet come from it, and are not at the daemon already.
 * A task that has reason to doubt tells its supply, and the others answer with theirs. One whose node is
 * lost may only be cut off, and may come back with replacements. So the group waits for it until such a task
 * would have given up. */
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
 * in that are this task's. is_away says by seat whose node is lost. The action holds only if the job had
 * noted every event up to that status. */
bool shortage_needs_check(const struct run_job *job);
struct shortage_action shortage_review(struct run_job *job, const Rg__GroupStatus *group, uint32_t own_spares,
                                       const bool *is_away, int64_t now_ms);

#endif
