/* The state that the application has named for a sync to copy, and the layout that stands for its shape. */
#include <stdlib.h>
#include <string.h>

#include "client/lib/group.h"

enum { REGIONS_MAX = 65536 };

/* Members compare their layouts, so the hash is part of the protocol. */
static uint64_t layout_of(const regroup_group *group)
{
    const regroup_options *options = &group->options.given;
    size_t region_count = group->protected_state.region_count;
    if (region_count == 0 && !options->sync)
        return options->stateless ? LAYOUT_STATELESS : LAYOUT_UNPROTECTED;
    if (region_count == 0)
        return LAYOUT_CALLBACK_ONLY;
    uint64_t hash = options->sync ? 1 : 2;
    for (size_t i = 0; i < region_count; i++) {
        hash = (hash ^ group->protected_state.regions[i].bytes) * UINT64_C(0x9e3779b97f4a7c15);
        hash ^= hash >> 29;
    }
    /* The top bit keeps a hash apart from the named layouts. */
    return hash | UINT64_C(1) << 63;
}

void protect_update_layout(regroup_group *group)
{
    uint64_t layout = layout_of(group);
    group_lock(group);
    group->protected_state.layout = layout;
    group_unlock_quietly(group);
}

static struct protected_region *find_region(regroup_group *group, const void *address)
{
    for (size_t i = 0; i < group->protected_state.region_count; i++)
        if (group->protected_state.regions[i].address == address)
            return &group->protected_state.regions[i];
    return NULL;
}

static regroup_result add_region(regroup_group *group, void *address, size_t bytes)
{
    size_t count = group->protected_state.region_count;
    if (count == REGIONS_MAX)
        return regroup_fail(REGROUP_INVALID, "at most %d pieces can be protected", REGIONS_MAX);
    struct protected_region *regions =
        reallocarray(group->protected_state.regions, count + 1, sizeof *regions);
    if (!regions)
        return regroup_fail(REGROUP_INVALID, "there is no memory to protect another piece");
    regions[count] = (struct protected_region){.address = address, .bytes = bytes};
    group->protected_state.regions = regions;
    group->protected_state.region_count = count + 1;
    return REGROUP_OK;
}

/* The rest keep their order, in which a sync copies them. */
static void remove_region(regroup_group *group, struct protected_region *region)
{
    const struct protected_region *end = group->protected_state.regions + group->protected_state.region_count;
    memmove(region, region + 1, (size_t)(end - (region + 1)) * sizeof *region);
    group->protected_state.region_count--;
}

regroup_result regroup_protect(regroup_group *group, void *address, size_t bytes)
{
    regroup_result result = group_check_caller(group, __func__);
    if (result)
        return result;
    if (!address || bytes > PTRDIFF_MAX)
        return regroup_fail(REGROUP_INVALID, "regroup_protect was given %zu bytes at %p", bytes, address);
    if (!group->backend.copy)
        return regroup_fail(REGROUP_INVALID, "the %s backend cannot copy state", group->backend.name);

    struct protected_region *region = find_region(group, address);
    if (region && bytes > 0)
        region->bytes = bytes;
    else if (region)
        remove_region(group, region);
    else if (bytes > 0)
        result = add_region(group, address, bytes);
    protect_update_layout(group);
    return result;
}
