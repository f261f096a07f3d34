/* Who has gone since the group's latest step. A step that commits after a member went shows that the group
 * did without it. If none follows, what the member had left to do, such as the final save, is not done,
 * unless a newcomer has taken its place and run to the end. No I/O. */
#ifndef CLIENT_CLI_RUN_CORE_LAST_STEP_H
#define CLIENT_CLI_RUN_CORE_LAST_STEP_H

#include <stdbool.h>
#include <stdint.h>

#include "client.pb-c.h"
#include "client/cli/output/fixed_text.h"

struct last_step {
    uint64_t step;             /* the latest that an event has named */
    struct fixed_text failure; /* the first exclusion since that step, or empty */
    uint32_t failure_epoch;    /* of that exclusion */
    uint32_t lost;             /* members from before that epoch that were excluded */
    uint32_t replaced;         /* members that joined from that epoch on, and have run to their leave */
    void *nodes; /* a tsearch tree of the nodes with a leaver since the step; at most NODES_MAX */
};

void last_step_note(struct last_step *last, const Rg__Event *event);

/* Whether more members were lost since the step than were replaced. */
bool last_step_has_missing_work(const struct last_step *last);

/* Whether a member on that node has left since the step. */
bool last_step_had_leaver_on(const struct last_step *last, const char *node);
void last_step_free(struct last_step *last);

#endif
