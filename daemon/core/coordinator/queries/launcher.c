#include "daemon/core/coordinator/queries/launcher.h"

#include "daemon/core/coordinator/detection/positions.h"
#include "daemon/core/coordinator/model/effects.h"
#include "daemon/core/coordinator/recovery/recovery.h"
#include "proto/text.h"

void launcher_receive_note(struct coordinator *coordinator, const char *node, const Rg__ForwardedQuery *asked)
{
    const Rg__Tell *tell = asked->query->tell;
    if (!tell->note || !name_is_valid(tell->group)) {
        effect_refuse(coordinator, node, asked->session_id, RG__REFUSAL__CODE__INVALID,
                      "a task's note needs a body, and the valid name of a group");
        return;
    }
    char text[TEXT_BYTES_MAX];
    text_copy_printable(text, sizeof text, tell->note->text);
    Rg__TaskNote note = *tell->note;
    note.text = text;
    effect_propose_note(coordinator, asked->uid, tell->group, &note);
    effect_answer_done(coordinator, node, asked->session_id);
}

/* Members that have asked for no further step, or are in a long phase, may be doing the job's last work. */
static bool stands_idle_for_newcomers(const struct group_state *group)
{
    return group->view->awaits_newcomers && group->reports.proceed && group->recovery.phase == GROUP_STEADY &&
           member_positions_find_busy(group) < 0;
}

/* TROUBLE_NONE if the group has moved on since the launcher looked. */
static Rg__Trouble trouble_for(const Rg__FailGroup *request, const struct group_state *group)
{
    if (request->condition_case == RG__FAIL_GROUP__CONDITION_AT_STEP &&
        request->at_step == round_count_steps(group->votes.released))
        return RG__TROUBLE__TROUBLE_FATAL;
    if (request->condition_case == RG__FAIL_GROUP__CONDITION_WAITING_IN_EPOCH &&
        request->waiting_in_epoch == group->epoch && stands_idle_for_newcomers(group))
        return RG__TROUBLE__TROUBLE_ABANDONED;
    return RG__TROUBLE__TROUBLE_NONE;
}

void launcher_receive_failure(struct coordinator *coordinator, const char *node,
                              const Rg__ForwardedQuery *asked)
{
    const Rg__FailGroup *request = asked->query->fail_group;
    if (!*request->reason) {
        effect_refuse(coordinator, node, asked->session_id, RG__REFUSAL__CODE__INVALID,
                      "a failure needs a reason");
        return;
    }
    effect_answer_done(coordinator, node, asked->session_id);

    const struct stored_group *stored =
        state_find_named(coordinator->inputs.state, asked->uid, request->group);
    if (!stored)
        return;
    struct group_state *group = group_state_find(coordinator, stored->view->group);
    Rg__Trouble trouble = trouble_for(request, group);
    if (!trouble)
        return;
    char reason[TEXT_BYTES_MAX];
    text_copy_printable(reason, sizeof reason, request->reason);
    recovery_raise_trouble(coordinator, group, trouble, reason);
}
