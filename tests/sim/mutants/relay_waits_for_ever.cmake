# A relay never asks whether a leaf that it waits for is still there.
expect_violation("bounded delay")
mutate(daemon/core/relay/collecting.c "other && other->vote.round > leaf->vote.round" "other && false")
