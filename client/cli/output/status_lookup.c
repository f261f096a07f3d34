/* Searches the lists of a group's status. */
#include "client/cli/output/status_lookup.h"

#include <string.h>

#include "proto/view.h"

const Rg__Member *status_find_member(const Rg__GroupStatus *group, uint32_t id)
{
    for (size_t i = 0; i < group->n_members; i++)
        if (group->members[i]->id == id)
            return group->members[i];
    return NULL;
}

/* The positions are in the order of the ranks, with gaps. */
const Rg__Position *status_next_position(const Rg__GroupStatus *group, size_t rank, size_t *cursor)
{
    if (*cursor >= group->n_positions)
        return NULL;
    const Rg__Position *position = group->positions[*cursor];
    if (position->id != group->members[rank]->id)
        return NULL;
    (*cursor)++;
    return position;
}

bool status_has_buddies(const Rg__GroupStatus *group)
{
    return group->settings && group->settings->buddies && group->state != RG__GROUP_STATUS__STATE__FORMING;
}

int status_buddy_of(const Rg__GroupStatus *group, size_t rank)
{
    if (!status_has_buddies(group))
        return -1;
    Rg__View view = {.n_members = group->n_members, .members = group->members};
    return view_rank_of_place(&view, group->members[rank]->buddy);
}

bool status_spans_nodes(const Rg__GroupStatus *group)
{
    for (size_t rank = 1; rank < group->n_members; rank++)
        if (strcmp(group->members[rank]->node, group->members[0]->node) != 0)
            return true;
    return false;
}

bool status_buddy_shares_node(const Rg__GroupStatus *group, size_t rank)
{
    int buddy = status_buddy_of(group, rank);
    return buddy >= 0 && strcmp(group->members[rank]->node, group->members[buddy]->node) == 0;
}
