/* Adds up votes for rounds, to find the round that all of them have reached. An agent does that over its
 * members, the coordinator over the agents, and the planner over the survivors of a fence. */
#ifndef DAEMON_CORE_BALLOT_H
#define DAEMON_CORE_BALLOT_H

#include "proto/view.h"

/* The two ways in which a vote can fail, as the user is told of them. */
#define DISAGREEMENT_TEXT                                                                                    \
    "some members committed a round with REGROUP_COMMIT_NO_ADVANCE, and others without, "                    \
    "or they set different steps"
#define MISMATCH_TEXT "the members voted after different collectives"

struct ballot {
    struct round_count lowest; /* of the votes so far */
    bool disagrees;            /* on the step that follows that round, so it must not commit */
};

/* Before the first vote. */
#define BALLOT_INIT ((struct ballot){.lowest = {.rounds = UINT64_MAX}})

static inline void ballot_add(struct ballot *ballot, struct round_count vote)
{
    if (vote.rounds < ballot->lowest.rounds)
        *ballot = (struct ballot){.lowest = vote};
    else if (vote.rounds == ballot->lowest.rounds && vote.non_step_rounds != ballot->lowest.non_step_rounds)
        ballot->disagrees = true;
}

/* Compares the digest of the collectives behind one vote with that of the votes before, which starts as 0. A
 * digest of 0 is not known, and agrees with any. Returns false if they differ. */
static inline bool ballot_add_calls(uint64_t *agreed, uint64_t digest)
{
    if (!*agreed)
        *agreed = digest;
    return !digest || digest == *agreed;
}

#endif
