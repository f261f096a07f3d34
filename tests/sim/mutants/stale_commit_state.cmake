# Rule 2: a commit state that predates the view answers for itself.
expect_violation("m0 ends wrongly: the histories differ")
mutate(daemon/core/coordinator/planner/resume_point.c "progress->epoch < view->epoch || !has_synced" "!has_synced")
