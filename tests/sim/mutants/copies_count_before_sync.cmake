# Rule 7: the new buddies count as holders, though their sync was interrupted.
expect_violation("last copy: it is lost")
mutate(daemon/core/coordinator/planner/planner.c "copies_of(view, has_synced)" "copies_of(view, true)")
