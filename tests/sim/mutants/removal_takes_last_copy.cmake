# Rule 8: a member and its buddy are removed together.
expect_violation("last copy: epoch 2 lets it go by plan")
mutate(daemon/core/coordinator/planner/next_membership.c
       "staging_postpone_removals(&membership);" ""
       "membership.is_viable = !next_membership_loses_state(&membership)" "membership.is_viable = true")
