/* An aborted collective can end with garbage and no error, so nobody may abort until no survivor can commit
 * (promise 2). The agent sees to that through the page, which needs no help from a member that is frozen or
 * busy. */
#include "daemon/core/agent/fence.h"

#include <assert.h>

#include "daemon/core/agent/accusation.h"
#include "daemon/core/agent/build.h"
#include "daemon/core/agent/report.h"
#include "daemon/core/agent/silence.h"

/* The coordinator chooses the next step from the members' progress, so one overwritten page could mislead the
 * whole group. This checks the page against the votes that came over the member's socket. */
static bool progress_is_possible(const struct local_member *member)
{
    const struct member_progress *progress = &member->in_view.progress;
    uint32_t epoch = member->group->view->epoch;
    if (progress->epoch < epoch)
        return true; /* rule 2: it has yet to install this view, and its entry in the view stands for it */
    if (progress->epoch > epoch)
        return false;

    /* A member prepares a round before it votes for it. It commits the round after its vote, or locally. */
    uint64_t voted_round = member->in_view.voted.rounds;
    if (progress->prepared.rounds < voted_round)
        return false;
    bool may_commit_locally =
        local_member_page(member)->commits_locally && !member->group->view->settings->buddies;
    return progress->committed.rounds <= voted_round || may_commit_locally;
}

static void fence_member(struct local_member *member)
{
    struct page *page = local_member_page(member);
    uint32_t epoch = member->group->view->epoch;
    member->in_view.is_fenced = member_progress_fence(page, epoch, &member->in_view.progress); /* rule 1 */
    build_read_note(member);

    /* To report a death that the page already shows saves the view that would otherwise follow the next. */
    if (page_owner_died(page))
        accusation_make(member, RG__RULE__RULE_DIED, DEATH_BY_FUTEX);
    else if (!member->in_view.is_fenced || !progress_is_possible(member))
        accusation_make(member, RG__RULE__RULE_PROTOCOL, "its shared page was overwritten");
}

void fence_group(const struct agent *agent, struct local_group *group)
{
    /* The coordinator decides by the answer, so the answer must accuse no member that has woken since the
     * last tick. */
    silence_read_beats(agent, group);

    if (!group->in_view.is_fencing) {
        group->in_view.is_fencing = true;
        group->in_view.fencing_since_us = agent->now.us;
    }
    for (size_t i = 0; i < group->member_count; i++) {
        struct local_member *member = group->members[i];
        if (member->session && !member->in_view.is_fenced)
            fence_member(member);
    }
    report_send(agent, group);
}

bool fence_is_complete(const struct local_group *group)
{
    if (!group->in_view.is_fencing)
        return false;

    for (size_t i = 0; i < group->member_count; i++) {
        const struct local_member *member = group->members[i];
        if (member->in_view.is_fenced || accusation_is_final(member))
            continue;
        /* Promise 2: a member that could survive is never both connected and unfenced. Otherwise one
         * heartbeat could make it a survivor that is still able to commit. */
        assert(!member->session);
        if (!accusation_is_silent(member))
            return false;
    }
    return true;
}
