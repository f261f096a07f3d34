# The coordinator believes a relay that still names a leaf which has lost it.
expect_violation("bounded delay")
mutate(daemon/core/coordinator/voting/tree.c "relay->linked & ~relay->lost" "relay->linked")
