# A relay votes for all its leaves as soon as one of them has voted.
expect_violation("all or none")
mutate(daemon/core/relay/collecting.c "        ballot_add(&ballot," [[
        if (ballot.lowest.rounds != UINT64_MAX && leaf->vote.round <= ballot.lowest.rounds)
            continue;
        ballot = BALLOT_INIT;
        ballot_add(&ballot,]])
