#include "client/cli/output/progress.h"

#include <stdlib.h>

#include "client/cli/command.h"

const Rg__Member *progress_member(const Rg__GroupStatus *group, uint32_t id)
{
    for (size_t i = 0; i < group->n_members; i++)
        if (group->members[i]->id == id)
            return group->members[i];
    return NULL;
}

const Rg__Position *progress_next_position(const Rg__GroupStatus *group, size_t rank, size_t *cursor)
{
    bool known = *cursor < group->n_positions && group->positions[*cursor]->id == group->members[rank]->id;
    return known ? group->positions[(*cursor)++] : NULL;
}

static int by_id(const void *left, const void *right)
{
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    return (a > b) - (a < b);
}

struct id_set id_set_from(const uint32_t *ids, size_t count)
{
    return (struct id_set){sorted_copy(ids, count, sizeof *ids, by_id), count};
}

bool id_set_has(struct id_set set, uint32_t id)
{
    return bsearch(&id, set.ids, set.count, sizeof id, by_id) != NULL;
}
