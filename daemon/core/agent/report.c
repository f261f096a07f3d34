/* Composes a group's report from the agent's records and the members' pages. */
#include "daemon/core/agent/report.h"

#include <stdio.h>
#include <stdlib.h>

#include "daemon/core/agent/accusation.h"
#include "daemon/core/agent/build.h"
#include "daemon/core/agent/calls.h"
#include "daemon/core/agent/fence.h"
#include "daemon/core/agent/silence.h"

/* Whether a round of this view has committed, and so its sync if it owes one (rule 7). A new coordinator
 * cannot tell that from the votes. A restarted daemon has seen no release, and can tell it only from the
 * pages. */
static bool has_synced(const struct local_group *group)
{
    uint64_t start_round = ROUND_COUNT_OF(group->view).rounds;
    if (group->in_view.released_round > start_round)
        return true;

    for (size_t i = 0; i < group->member_count; i++) {
        const struct local_member *member = group->members[i];
        if (!member->session)
            continue;
        struct commit_state commit_state = page_read(local_member_page(member));
        if (commit_state.epoch == group->view->epoch && commit_state.committed > start_round)
            return true;
    }
    return false;
}

/* The answer waits while a member is about to be accused of silence, so that the members of a job that is
 * suspended on several nodes are judged together. */
static bool answers_fence(const struct agent *agent, const struct local_group *group)
{
    return fence_is_complete(group) && !silence_is_undecided(agent, group);
}

/* The member's record keeps what is read here, so that it is still reported once the page is gone. */
static void refresh_from_page(const struct agent *agent, struct local_member *member)
{
    member->layout = local_member_page(member)->layout;
    local_member_read_page(member);
    bool is_building = !member->in_view.has_built && !member->in_view.is_fenced;
    if (is_building && build_is_slow(agent, member->group))
        build_read_status(member);
}

/* A commit may have come since this turn of the event loop began. One that is further ahead was timed by
 * another clock, as in a container with a time namespace. */
static uint64_t commit_age_us(const struct agent *agent, const struct local_group *group)
{
    enum { AHEAD_US_MAX = 1000000 };
    if (group->commit_us == 0 || group->commit_us > agent->now.us + AHEAD_US_MAX)
        return 0;
    return group->commit_us < agent->now.us ? agent->now.us - group->commit_us : 1;
}

/* The result points into the member's record. */
static Rg__MemberReport describe_member(struct local_member *member)
{
    Rg__MemberReport report =
        *MESSAGE(MemberReport, member_report, .id = member->id, .rule = member->accusation.rule,
                 .evidence = member->accusation.evidence, .build_note = member->in_view.build_note,
                 .voted = member->in_view.voted.rounds, .layout = member->layout,
                 .begun_epoch = member->begun_epoch, .local_step = member->local_step);
    member_progress_write(&member->in_view.progress, &report);
    if (accusation_is_silent(member))
        report.limit = &member->accusation.limit;
    if (member->in_view.quiesce_reply.epoch != 0)
        report.quiesce_reply = &member->in_view.quiesce_reply;
    if (member->session)
        report.can_grow = local_member_page(member)->can_grow != 0;
    return report;
}

void report_send(const struct agent *agent, const struct local_group *group)
{
    size_t count = group->member_count;
    Rg__MemberReport *member_reports = allocate(count, sizeof *member_reports);
    Rg__MemberReport **pointers = allocate(count, sizeof(Rg__MemberReport *));
    struct calls_buffer *calls = NULL; /* large, and needed only after a fence */
    if (group->in_view.is_fencing)
        calls = allocate(count, sizeof *calls);

    for (size_t i = 0; i < count; i++) {
        struct local_member *member = group->members[i];
        if (member->session)
            refresh_from_page(agent, member);
        member_reports[i] = describe_member(member);
        if (calls && member->in_view.is_fenced)
            member_reports[i].calls = calls_read(member, group->in_view.wants_call_texts, &calls[i]);
        pointers[i] = &member_reports[i];
    }

    Rg__Report report = RG__REPORT__INIT;
    report.group = group->view->group;
    report.epoch = group->view->epoch;
    report.n_members = count;
    report.members = pointers;
    report.fenced = answers_fence(agent, group);
    report.built = build_is_complete(group);
    report.proceed = group->in_view.wants_to_proceed;
    report.commits_locally = group->commits_locally;
    report.synced = has_synced(group);
    report.trouble = group->in_view.trouble;
    report.trouble_detail = (char *)group->in_view.trouble_detail;
    if (*group->fatal_reason) {
        report.trouble = RG__TROUBLE__TROUBLE_FATAL;
        report.trouble_detail = (char *)group->fatal_reason;
    }
    report.allows_restart = group->allows_restart;
    report.commit_age_us = commit_age_us(agent, group);
    agent_send_coordinator(agent, TO_COORDINATOR(REPORT, report, &report));

    free(calls);
    free(pointers);
    free(member_reports);
}

void report_trouble(const struct agent *agent, struct local_group *group, Rg__Trouble trouble,
                    const char *detail)
{
    if (group->in_view.trouble != RG__TROUBLE__TROUBLE_NONE)
        return;
    group->in_view.trouble = trouble;
    snprintf(group->in_view.trouble_detail, sizeof group->in_view.trouble_detail, "%s", detail);
    report_send(agent, group);
}

bool report_is_due_each_tick(const struct local_group *group)
{
    /* The answer to the fence may have been held back, and a mere heartbeat can free it. */
    if (group->in_view.is_fencing)
        return true;

    /* If a lost member holds the build up, the coordinator needs the layouts to see who could go on. */
    return !group->view->deferred && !build_is_complete(group);
}
