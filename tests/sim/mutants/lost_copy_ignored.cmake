# Rule 8: a group that has lost a rank's state with its copy waits for newcomers.
expect_violation("last copy: it is lost")
mutate(daemon/core/coordinator/planner/copies.c "lost.count++;" "")
