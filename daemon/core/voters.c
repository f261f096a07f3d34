/* Searches and compares lists of voters. */
#include "daemon/core/voters.h"

#include <string.h>

const struct voter *voters_find(const struct voters *voters, const char *name)
{
    for (size_t i = 0; i < voters->count; i++)
        if (strcmp(voters->list[i].name, name) == 0)
            return &voters->list[i];
    return NULL;
}

bool voters_has_vote(const struct voters *voters, const char *name)
{
    const struct voter *voter = voters_find(voters, name);
    return voter && !voter->is_standby;
}

bool voters_equal(const struct voters *a, const struct voters *b)
{
    if (a->version != b->version || a->count != b->count)
        return false;
    for (size_t i = 0; i < a->count; i++)
        if (strcmp(a->list[i].name, b->list[i].name) != 0 ||
            strcmp(a->list[i].address, b->list[i].address) != 0 ||
            a->list[i].is_standby != b->list[i].is_standby)
            return false;
    return true;
}
