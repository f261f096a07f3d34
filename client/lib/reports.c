/* What an application can report from any thread: a long phase, a broken communicator, that it gives up,
 * that its group must fail, or that its job may be started again. */
#include <stdio.h>

#include "client/lib/group.h"

/* On success kept holds as much of the reason as fits. */
static regroup_result check_report(regroup_group *group, const char *reason, char kept[NOTE_BYTES_MAX],
                                   const char *call)
{
    regroup_result result = group_check_handle(group, call);
    if (result)
        return result;
    if (!reason || !*reason)
        return regroup_fail(REGROUP_INVALID, "%s needs a reason", call);
    snprintf(kept, NOTE_BYTES_MAX, "%s", reason);
    return REGROUP_OK;
}

/* As check_report, for a member that is not out. On success the group is locked. */
static regroup_result lock_for_report(regroup_group *group, const char *reason, char kept[NOTE_BYTES_MAX],
                                      const char *call)
{
    regroup_result result = check_report(group, reason, kept, call);
    if (result)
        return result;
    group_lock(group);
    result = group_report(member_final(&group->member));
    if (result)
        group_unlock(group);
    return result;
}

regroup_result regroup_busy(regroup_group *group, const char *reason, uint32_t ms)
{
    char kept[NOTE_BYTES_MAX];
    if (ms == 0)
        reason = "over"; /* the end of a phase needs no reason from the caller */
    regroup_result result = lock_for_report(group, reason, kept, __func__);
    if (result)
        return result;
    member_set_busy(&group->member, kept, ms);
    group_unlock(group);
    return REGROUP_OK;
}

regroup_result regroup_report_broken(regroup_group *group, const char *reason)
{
    char kept[NOTE_BYTES_MAX];
    regroup_result result = lock_for_report(group, reason, kept, __func__);
    if (result)
        return result;
    member_report_broken(&group->member, kept);
    group_unlock(group);
    return REGROUP_OK;
}

regroup_result regroup_give_up(regroup_group *group, const char *reason)
{
    char kept[NOTE_BYTES_MAX];
    regroup_result result = lock_for_report(group, reason, kept, __func__);
    if (result)
        return result;
    member_resign(&group->member, REGROUP_EXCLUDED, kept);
    group_unlock(group);
    return REGROUP_OK;
}

/* It waits for the view, since a request that is still on its way could be lost with the caller's process.
 * The link's thread brings that view, so a callback or a collective can wait for it too. */
regroup_result regroup_fail_group(regroup_group *group, const char *reason)
{
    char kept[NOTE_BYTES_MAX];
    regroup_result result = check_report(group, reason, kept, __func__);
    if (result)
        return result;
    struct member *member = &group->member;
    group_lock(group);
    struct call_outcome outcome = member_fail_group(member, kept);
    if (outcome.result == REGROUP_OK) {
        while (!member_is_out(member))
            group_wait(group);
        outcome = member_final(member);
    }
    if (!member_group_has_failed(member))
        result = group_report(outcome);
    group_unlock(group);
    return result;
}

regroup_result regroup_allow_restart(regroup_group *group)
{
    regroup_result result = group_check_handle(group, __func__);
    if (result)
        return result;
    group_lock(group);
    result = group_report(member_final(&group->member));
    if (result == REGROUP_OK)
        member_allow_restart(&group->member);
    group_unlock(group);
    return result;
}
