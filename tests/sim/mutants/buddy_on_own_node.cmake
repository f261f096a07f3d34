# Each rank's buddy is the next rank, on whichever node.
expect_violation("buddies: 2 of epoch 2 are on their own node")
mutate(daemon/core/coordinator/planner/buddy_choice.c "map.node_count == 1" "map.node_count >= 1")
