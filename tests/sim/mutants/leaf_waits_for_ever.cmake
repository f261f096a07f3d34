# A leaf never asks whether its relay is still there.
expect_violation("bounded delay")
mutate(daemon/core/relay/leaf.c "return duty->uplink->vote.round > duty->released_round;" "return false;")
