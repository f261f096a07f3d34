# Rule 7: a sync that every survivor prepared counts, though it gave some state only to members that have died.
expect_violation("last copy: the survivors have it")
mutate(daemon/core/coordinator/planner/resume_point.c "return is_better;" "return is_better && false;")
