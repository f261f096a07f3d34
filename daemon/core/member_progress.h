/* How far one member had come when it was fenced.
 *
 * The fence fills this record from the member's page. The agent keeps it, its report carries it, and the
 * coordinator plans the next view from it. To add a field, touch only this header, member_progress.c and the
 * MemberReport of proto/peer.proto. */
#ifndef DAEMON_CORE_MEMBER_PROGRESS_H
#define DAEMON_CORE_MEMBER_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

#include "peer.pb-c.h"
#include "proto/page.h"
#include "proto/view.h"

/* All zero until the fence, except that the agent reads stopped_epoch ahead of it during a slow build. */
struct member_progress {
    uint32_t epoch;               /* of the view that the member had installed, which may be an earlier one */
    struct round_count committed; /* in that view */
    struct round_count prepared;  /* the same, or one round more if the member was voting */
    uint32_t intact_epoch;        /* whose communicator it could shrink; 0 if none */
    uint32_t stopped_epoch;       /* of its latest build that got as far as waiting for other members */
    bool dropped_state;           /* it had begun to overwrite its state with a holder's (rule 7) */
};

/* Rule 1: fences the member in this epoch, and reads how far it has come in the same atomic step. Fails if
 * the member keeps rewriting its page, which an honest one cannot do. */
bool member_progress_fence(struct page *page, uint32_t epoch, struct member_progress *progress);

/* Needs no fence, so the member may be further by the time that it returns. */
uint64_t member_progress_committed_step(struct page *page);

/* The record's form between daemons. Writing leaves the report's other fields alone. */
void member_progress_write(const struct member_progress *progress, Rg__MemberReport *report);
struct member_progress member_progress_read(const Rg__MemberReport *report);

#endif
