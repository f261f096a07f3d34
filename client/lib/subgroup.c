/* The calls of <regroup/subgroup.h>. An open is an operation, so no rebuild starts under it. */
#include <regroup/subgroup.h>

#include <stdio.h>
#include <stdlib.h>

#include "client/lib/group.h"

static regroup_result check_each_rank(const regroup_view *view, const int *ranks, int count, bool *is_listed)
{
    for (int i = 0; i < count; i++) {
        if (ranks[i] < 0 || ranks[i] >= view->size)
            return regroup_fail(REGROUP_INVALID, "a subgroup lists rank %d, and the ranks are 0 to %d",
                                ranks[i], view->size - 1);
        if (is_listed[ranks[i]])
            return regroup_fail(REGROUP_INVALID, "a subgroup lists rank %d twice", ranks[i]);
        is_listed[ranks[i]] = true;
    }
    if (!is_listed[view->rank])
        return regroup_fail(REGROUP_INVALID, "rank %d opens a subgroup that does not list it", view->rank);
    return REGROUP_OK;
}

static regroup_result check_list(const regroup_view *view, const int *ranks, int count)
{
    if (!ranks || count < 1)
        return regroup_fail(REGROUP_INVALID, "a subgroup needs at least one rank");
    bool *is_listed = calloc((size_t)view->size, sizeof *is_listed);
    if (!is_listed)
        return regroup_fail(REGROUP_INTERRUPTED, "there is no memory to check a subgroup's ranks");
    regroup_result result = check_each_rank(view, ranks, count, is_listed);
    free(is_listed);
    return result;
}

/* Locked. */
static regroup_result meet_and_build(regroup_group *group, struct listed_subgroup *subgroup, const int *ranks)
{
    /* The next view may change the member's copy while the lock is released. */
    char host[ADDRESS_BYTES_MAX + 1];
    snprintf(host, sizeof host, "%s", member_host(&group->member));
    struct slot_build request = comm_describe_fresh_build(group, group->shown, &subgroup->handle->view, host);
    request.round = subgroup->opened_in;
    request.build.cancel_fd = group->step_over.fd;

    regroup_result result = listed_meet(group, subgroup, ranks, &request);
    if (result)
        return result;
    return opener_build(group, subgroup->handle, &request);
}

/* Locked, inside an operation. */
static regroup_result open_subgroup(regroup_group *group, const regroup_view *view, const int *ranks,
                                    int count, const regroup_view **subview)
{
    if (group->operation.depth > 1)
        return regroup_fail(REGROUP_INVALID,
                            "regroup_subgroup_open was called inside a collective or an open NCCL group");
    if (!subview)
        return regroup_fail(REGROUP_INVALID, "regroup_subgroup_open was given NULL for the subgroup's view");
    regroup_result result = check_list(view, ranks, count);
    if (result)
        return result;
    struct listed_subgroup *subgroup;
    result = listed_add(group, ranks, count, &subgroup);
    if (result)
        return result;

    /* After a failure, the view that follows frees whatever was built. */
    result = meet_and_build(group, subgroup, ranks);
    if (result)
        listed_close(group, subgroup->handle);
    else
        *subview = &subgroup->handle->view;
    return result;
}

regroup_result regroup_subgroup_open(const regroup_view *view, const int *ranks, int count,
                                     const regroup_view **subview)
{
    if (subview)
        *subview = NULL;
    regroup_result result = group_check_view(view, __func__);
    if (result)
        return result;
    regroup_group *group = group_of_view(view);
    group_lock(group);
    result = operation_begin_unless_late(group, view);
    group_unlock(group);
    if (result)
        return result;
    regroup_operation_describe(view, NULL); /* it is no collective of the whole group */

    group_lock(group);
    result = operation_end_locked(group, open_subgroup(group, view, ranks, count, subview));
    group_unlock(group);
    return result;
}

regroup_result regroup_subgroup_close(const regroup_view *subview)
{
    if (!subview)
        return REGROUP_OK;
    regroup_group *group = group_of_view(subview);
    regroup_result result = group_check_handle(group, __func__);
    if (result)
        return result;
    group_lock(group);
    if (view_handle_of(subview)->slot >= FIRST_LISTED_SLOT)
        listed_close(group, view_handle_of(subview));
    else
        result = regroup_fail(REGROUP_INVALID, "%s needs a view that regroup_subgroup_open gave", __func__);
    group_unlock_quietly(group);
    return result;
}
