# A relay that nobody reaches keeps its place.
expect_violation("the script waited in vain")
mutate(daemon/core/coordinator/voting/tree.c "relay->index : relay->index + 1" "relay->index : relay->index + 0U")
