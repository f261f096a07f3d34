#include "daemon/core/coordinator/attach.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/core/coordinator/admission/founders.h"
#include "daemon/core/coordinator/admission/spares.h"
#include "daemon/core/coordinator/changes/quiesce.h"
#include "daemon/core/coordinator/model/effects.h"
#include "daemon/core/coordinator/queries/queries.h"
#include "daemon/core/coordinator/recovery/recovery.h"
#include "daemon/core/coordinator/voting/tree.h"
#include "daemon/core/coordinator/voting/votes.h"
#include "daemon/core/coordinator/whole_view.h"
#include "daemon/core/difference.h"

enum { MISSED_DEPARTURES_MAX = 256 };

/* From the history, newest first: the node's members that went after seen_epoch and before the
 * current view. */
static size_t find_missed_departures(const struct history *history, const struct stored_group *stored,
                                     const char *node, uint32_t seen_epoch,
                                     Rg__Departure missed[MISSED_DEPARTURES_MAX])
{
    size_t count = 0;
    for (const Rg__Event *event = state_newest_event_of(history, stored); event;
         event = state_earlier_event_of(history, stored, event)) {
        if (!event->rule)
            continue;
        if (event->epoch <= seen_epoch || count == MISSED_DEPARTURES_MAX)
            break;
        if (event->epoch < stored->view->epoch && strcmp(event->member->node, node) == 0)
            missed[count++] = *MESSAGE(Departure, departure, .member = event->member, .rule = event->rule,
                                       .evidence = event->detail, .limit = event->limit,
                                       .planned = event->kind == RG__EVENT__KIND__REMOVED);
    }
    return count;
}

/* A node misses several views only while its members are excluded, and they deserve to know why. */
static void send_whole_view(struct coordinator *coordinator, const char *node,
                            const struct stored_group *stored, uint32_t seen_epoch)
{
    Rg__Departure missed[MISSED_DEPARTURES_MAX];
    size_t count =
        find_missed_departures(&coordinator->inputs.state->history, stored, node, seen_epoch, missed);
    if (count == 0) {
        /* The node packs the state's own view only once, for all the agents that get it. */
        effect_send(coordinator, node, TO_AGENT(VIEW, view, stored->view));
        return;
    }
    Rg__View view = *stored->view;
    view.departed = allocate(view.n_departed + count, sizeof(Rg__Departure *));
    for (size_t i = 0; i < view.n_departed; i++)
        view.departed[i] = stored->view->departed[i];
    for (size_t i = count; i > 0; i--)
        view.departed[view.n_departed++] = &missed[i - 1];
    effect_send(coordinator, node, TO_AGENT(VIEW, view, &view));
    free(view.departed);
}

static void send_dissolution(struct coordinator *coordinator, const char *node, const Rg__ViewRef *view_ref)
{
    Rg__Refusal *refusal =
        REFUSAL(RG__REFUSAL__CODE__DISSOLVED, "its group ended or failed while it was out of touch");
    if (view_ref->origin->cluster != coordinator->inputs.cluster) {
        refusal->code = RG__REFUSAL__CODE__FORGOTTEN;
        refusal->reason = "the daemons have lost the state that held its group";
    }
    Rg__Dissolution *dissolution =
        MESSAGE(Dissolution, dissolution, .group = view_ref->group, .refusal = refusal);
    effect_send(coordinator, node, TO_AGENT(DISSOLUTION, dissolution, dissolution));
}

void attach_answer_inquiry(struct coordinator *coordinator, const char *node, const Rg__ViewRef *view_ref)
{
    const struct stored_group *stored = state_find(coordinator->inputs.state, view_ref->group);
    if (stored)
        send_whole_view(coordinator, node, stored, view_ref->epoch);
    else if (view_ref->origin && missing_group_is_over(coordinator, view_ref))
        send_dissolution(coordinator, node, view_ref);
}

/* The agent holds the view that view_ref names. After a failover every node attaches, and few need a whole
 * view. */
static void catch_up(struct coordinator *coordinator, const char *node, const Rg__ViewRef *view_ref)
{
    const struct stored_group *stored = state_find(coordinator->inputs.state, view_ref->group);
    if (!stored || view_ref->epoch + 1 < stored->view->epoch) {
        attach_answer_inquiry(coordinator, node, view_ref);
    } else if (view_ref->epoch < stored->view->epoch) {
        Rg__View *difference = view_difference(stored->view);
        effect_send(coordinator, node, TO_AGENT(VIEW, view, difference));
        message_free(difference);
    }
}

static bool agent_knows_group(const Rg__Attach *attach, uint64_t group_id)
{
    for (size_t i = 0; i < attach->n_view_refs; i++)
        if (attach->view_refs[i]->group == group_id)
            return true;
    return false;
}

void attach_receive(struct coordinator *coordinator, const char *node, const Rg__Attach *attach)
{
    /* The agent sends again those that are still waiting. */
    founders_forget_node(coordinator, node);
    spares_forget_node(coordinator, node);
    queries_forget_node(coordinator, node);

    for (size_t i = 0; i < attach->n_view_refs; i++)
        catch_up(coordinator, node, attach->view_refs[i]);

    struct group_state *group;
    LIST_FOREACH (group, &coordinator->groups, link) {
        const struct group_node *group_node = group_state_node(group, node);
        if (!group_node)
            continue;
        if (!agent_knows_group(attach, group->id))
            whole_view_send(coordinator, group, group_node);
        vote_tree_note_attachment(group_node);
        voting_repeat(coordinator, group, group_node);
        group_quiesce_repeat(coordinator, group, group_node);
        recovery_repeat(coordinator, group, group_node);
    }
}
