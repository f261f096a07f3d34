/* Hands votes, builds and quiesce replies to their own files, and handles a member's other messages here. A
 * member is not trusted: its texts are made printable, and what it can cause again and again is bounded. */
#include "daemon/core/agent/member_messages.h"

#include <inttypes.h>
#include <stdio.h>

#include "daemon/core/agent/accusation.h"
#include "daemon/core/agent/build.h"
#include "daemon/core/agent/quiesce.h"
#include "daemon/core/agent/report.h"
#include "daemon/core/agent/silence.h"
#include "daemon/core/agent/votes.h"
#include "proto/text.h"
#include "proto/validation.h"

enum { REMARKS_PER_VIEW_MAX = 4, DECLARATIONS_PER_TICK_MAX = 8 };

/* Rule 9 is the member's to keep: it leaves only once the others have prepared its last round. */
static void receive_leave(const struct agent *agent, struct local_member *member)
{
    accusation_make(member, RG__RULE__RULE_LEFT, "it called regroup_leave");
    report_send(agent, member->group);
}

static void receive_give_up(const struct agent *agent, struct local_member *member, const char *reason)
{
    char evidence[TEXT_BYTES_MAX];
    text_copy_printable(evidence, sizeof evidence, reason);
    accusation_make(member, RG__RULE__RULE_GAVE_UP, evidence);
    report_send(agent, member->group);
}

/* Unlike other trouble, this outlasts the view, whose successor may be on its way already. */
static void receive_fail_group(const struct agent *agent, const struct local_member *member,
                               const char *reason)
{
    struct local_group *group = member->group;
    if (*group->fatal_reason)
        return;
    int used =
        snprintf(group->fatal_reason, sizeof group->fatal_reason, "member %" PRIu32 " reports: ", member->id);
    text_copy_printable(group->fatal_reason + used, sizeof group->fatal_reason - used, reason);
    report_send(agent, group);
}

/* Promise 5: a failed collective or build accuses nobody, since the fault is often another member's. */
static const char *receive_rebuild_request(const struct agent *agent, const struct local_member *member,
                                           const Rg__RebuildRequest *request)
{
    if (request->trouble == RG__TROUBLE__TROUBLE_NONE)
        return "it complained of no trouble";
    if (request->epoch != member->group->view->epoch)
        return NULL;

    char detail[TEXT_BYTES_MAX];
    int used = snprintf(detail, sizeof detail, "member %" PRIu32 " reports: ", member->id);
    text_copy_printable(detail + used, sizeof detail - used, request->detail);
    report_trouble(agent, member->group, request->trouble, detail);
    return NULL;
}

static const char *receive_change_request(const struct agent *agent, const struct local_member *member,
                                          const Rg__ChangeRequest *request)
{
    char why_invalid[TEXT_BYTES_MAX];
    if (!request->change || !planned_change_is_valid(request->change, why_invalid))
        return "it asked for a change that is not valid";

    /* The rule and the reason go on the record, so the member does not get to choose them. */
    char reason[TEXT_BYTES_MAX];
    snprintf(reason, sizeof reason, "member %" PRIu32 " called regroup_shrink", member->id);
    Rg__PlannedChange change = *request->change;
    change.rule = RG__RULE__RULE_SHRUNK;
    change.reason = reason;

    Rg__ChangeRequest *checked =
        MESSAGE(ChangeRequest, change_request, .serial = request->serial, .change = &change);
    Rg__GroupChangeRequest *forwarded =
        MESSAGE(GroupChangeRequest, group_change_request, .group = member->group->view->group,
                .session_id = member->session_id, .change_request = checked);
    agent_send_coordinator(agent, TO_COORDINATOR(CHANGE_REQUEST, change_request, forwarded));
    return NULL;
}

static void receive_remark(const struct agent *agent, struct local_member *member, const char *remark)
{
    if (member->in_view.remark_count == REMARKS_PER_VIEW_MAX)
        return;
    member->in_view.remark_count++;

    char line[2 * TEXT_BYTES_MAX];
    int used = snprintf(line, sizeof line, "member %" PRIu32 " of group %s: ", member->id,
                        member->group->view->name);
    text_copy_printable(line + used, TEXT_BYTES_MAX, remark);
    agent->effects.warn(agent->effects.context, line);
}

/* The member's page shows a new layout, that the member has begun to commit locally, or that it allows a
 * restart. */
static void receive_declared(const struct agent *agent, struct local_member *member)
{
    struct local_group *group = member->group;
    const struct page *page = local_member_page(member);
    if (page->commits_locally && !group->commits_locally) {
        group->commits_locally = true;
        report_send(agent, group);
    } else if (page->allows_restart && !group->allows_restart) {
        report_send(agent,
                    group); /* at once, so that it gets to the coordinator before the member's next vote */
    } else {
        /* A member may change its layout in every step. Past the bound, the next tick reports the latest. */
        member->declaration_count++;
        if (member->declaration_count <= DECLARATIONS_PER_TICK_MAX)
            report_send(agent, group);
    }
    votes_count(agent, group);
}

void member_messages_tick(const struct agent *agent, struct local_group *group)
{
    bool report_was_held_back = false;
    for (size_t i = 0; i < group->member_count; i++) {
        struct local_member *member = group->members[i];
        if (member->declaration_count > DECLARATIONS_PER_TICK_MAX)
            report_was_held_back = true;
        member->declaration_count = 0;
    }
    if (report_was_held_back)
        report_send(agent, group);
}

const char *member_messages_receive(const struct agent *agent, struct local_member *member,
                                    const Rg__ToDaemon *message)
{
    silence_note_sign_of_life(agent, member);
    switch (message->body_case) {
    case RG__TO_DAEMON__BODY_PREPARED:
        return votes_receive(agent, member, message->prepared);
    case RG__TO_DAEMON__BODY_PUT:
        return build_receive_put(agent, member, message->put);
    case RG__TO_DAEMON__BODY_GET:
        return build_receive_get(agent, member, message->get);
    case RG__TO_DAEMON__BODY_BUILT:
        build_receive_built(agent, member, message->built->epoch);
        return NULL;
    case RG__TO_DAEMON__BODY_PROCEED:
        build_receive_proceed(agent, member->group, message->proceed->epoch);
        return NULL;
    case RG__TO_DAEMON__BODY_QUIESCE_REPLY:
        quiesce_receive_reply(agent, member, message->quiesce_reply);
        return NULL;
    case RG__TO_DAEMON__BODY_LEAVE:
        receive_leave(agent, member);
        return NULL;
    case RG__TO_DAEMON__BODY_GIVE_UP:
        receive_give_up(agent, member, message->give_up->text);
        return NULL;
    case RG__TO_DAEMON__BODY_FAIL_GROUP:
        receive_fail_group(agent, member, message->fail_group->text);
        return NULL;
    case RG__TO_DAEMON__BODY_REBUILD_REQUEST:
        return receive_rebuild_request(agent, member, message->rebuild_request);
    case RG__TO_DAEMON__BODY_CHANGE_REQUEST:
        return receive_change_request(agent, member, message->change_request);
    case RG__TO_DAEMON__BODY_REMARK:
        receive_remark(agent, member, message->remark->text);
        return NULL;
    case RG__TO_DAEMON__BODY_DECLARED:
        receive_declared(agent, member);
        return NULL;
    case RG__TO_DAEMON__BODY_RESERVE: /* a newcomer sent it before the view that admits it had arrived */
        return NULL;
    default:
        return OUT_OF_TURN_TEXT;
    }
}
