# The coordinator does not make up for a release that was lost with a relay.
expect_violation("bounded delay")
mutate(daemon/core/coordinator/coordinator.c "voting_repeat(coordinator, from.group, from.node);" "")
