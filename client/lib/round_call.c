/* What the calls of the store, of transfers and of listed subgroups share. They come from any thread, so the
 * round that they were meant for may end before they start, or while they wait. */
#include "client/lib/group.h"

/* A round that has failed is the last of its epoch, so the view tells whether a call was meant for one. */
regroup_result round_call_check_lateness(const regroup_group *group, const regroup_view *view)
{
    const struct member_round *round = member_round(&group->member);
    bool has_failed = round->stage != ROUND_OPEN && round->outcome.result != REGROUP_OK;
    if ((view->epoch != round->epoch || has_failed) && !member_is_out(&group->member))
        return regroup_fail(REGROUP_INTERRUPTED, "the round is over");
    return REGROUP_OK;
}

regroup_result round_call_start(regroup_group *group, const regroup_view *view, struct round_id *round)
{
    regroup_result result = round_call_check_lateness(group, view);
    if (result)
        return result;
    *round = member_round_id(&group->member);
    return round_call_end(group, *round, group_report(member_step_status(&group->member)));
}

regroup_result round_call_end(regroup_group *group, struct round_id round, regroup_result result)
{
    if (result == REGROUP_OK || !round_is_open(group, round))
        return result;
    if (result == REGROUP_FAILED)
        member_resign(&group->member, REGROUP_FAILED, regroup_last_error());
    result = operation_fail_step(group, result);
    group_announce(group);
    return result;
}

bool round_is_open(const regroup_group *group, struct round_id round)
{
    return member_is_in_round(&group->member, round) && member_round(&group->member)->stage == ROUND_OPEN;
}
