# A drain of a node that has a member and its buddy is blocked, though it could go in two stages.
expect_violation("no progress: a drain is still owed")
mutate(daemon/core/coordinator/planner/next_membership.c "staging_postpone_removals(&membership);" "")
