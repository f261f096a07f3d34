# Rule 7: each member's own commit state settles an interrupted sync.
expect_violation("all or none")
mutate(daemon/core/coordinator/planner/resume_point.c
       "|| !has_synced" "|| (!has_synced && progress->prepared.rounds <= ROUND_COUNT_OF(view).rounds)")
