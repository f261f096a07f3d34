/* The coordinator's entry points. Each notes the time, and hands its event to the folders that it concerns.
 */
#include "daemon/core/coordinator/coordinator.h"

#include <stdlib.h>

#include "daemon/core/coordinator/admission/founders.h"
#include "daemon/core/coordinator/admission/node_failures.h"
#include "daemon/core/coordinator/admission/spares.h"
#include "daemon/core/coordinator/attach.h"
#include "daemon/core/coordinator/changes/requests.h"
#include "daemon/core/coordinator/detection/broken_paths.h"
#include "daemon/core/coordinator/detection/long_waits.h"
#include "daemon/core/coordinator/detection/node_loss.h"
#include "daemon/core/coordinator/detection/positions.h"
#include "daemon/core/coordinator/groups.h"
#include "daemon/core/coordinator/queries/drain.h"
#include "daemon/core/coordinator/queries/events.h"
#include "daemon/core/coordinator/queries/gpu_marks.h"
#include "daemon/core/coordinator/queries/queries.h"
#include "daemon/core/coordinator/queries/voter_replacement.h"
#include "daemon/core/coordinator/recovery/rendezvous.h"
#include "daemon/core/coordinator/reports.h"
#include "daemon/core/coordinator/voting/tree.h"
#include "daemon/core/coordinator/voting/votes.h"
#include "proto/validation.h"

struct coordinator *coordinator_create(struct coordinator_inputs inputs, struct coordinator_effects effects,
                                       struct moment now)
{
    struct coordinator *coordinator = allocate(1, sizeof *coordinator);
    coordinator->inputs = inputs;
    coordinator->effects = effects;
    coordinator->now = now;
    coordinator->listening_since_us = now.us;
    TAILQ_INIT(&coordinator->spares);
    TAILQ_INIT(&coordinator->change_requests);
    TAILQ_INIT(&coordinator->queued_queries);
    groups_inherit(coordinator);
    return coordinator;
}

void coordinator_configure(struct coordinator *coordinator, struct agent_settings settings)
{
    coordinator->inputs.settings = settings;
}

void coordinator_destroy(struct coordinator *coordinator)
{
    if (!coordinator)
        return;
    groups_free(coordinator);
    founders_free(coordinator);
    spares_forget_node(coordinator, NULL);
    change_requests_free(coordinator);
    queries_forget_node(coordinator, NULL);
    free(coordinator);
}

/* ---- Messages from the agents ---- */

static void receive_join(struct coordinator *coordinator, const char *node, const Rg__ForwardedJoin *joiner)
{
    char why[TEXT_BYTES_MAX];
    if (!joiner->join || !join_is_valid(joiner->join, why))
        return; /* an agent refuses such a join itself */
    if (!joiner->join->newcomer) {
        founders_receive(coordinator, node, joiner);
        return;
    }
    struct group_state *group = spares_receive(coordinator, node, joiner);
    if (group)
        groups_reconsider(coordinator, group);
}

/* The message does not say what the session was waiting for. */
static void receive_withdrawal(struct coordinator *coordinator, uint64_t session_id)
{
    founders_withdraw(coordinator, session_id);
    spares_withdraw(coordinator, session_id);
    queries_withdraw(coordinator, session_id);
}

/* Where a message about one view of a group comes from. */
struct view_sender {
    struct group_state *group;
    struct group_node *node;
};

/* Fails unless that view is the group's current one, and has a member on the node. So no room ever sees a
 * message about another epoch, which rule 1 relies on. */
static bool find_sender(const struct coordinator *coordinator, uint64_t group_id, uint32_t epoch,
                        const char *node, struct view_sender *sender)
{
    sender->group = group_state_find(coordinator, group_id);
    if (!sender->group || epoch != sender->group->epoch)
        return false;
    sender->node = group_state_node(sender->group, node);
    return sender->node != NULL;
}

static void receive_relayed_vote(struct coordinator *coordinator, const char *node,
                                 const Rg__RelayedVote *relayed)
{
    struct view_sender from;
    if (relayed->vote && find_sender(coordinator, relayed->vote->group, relayed->vote->epoch, node, &from))
        voting_receive_relayed(coordinator, from.group, from.node, relayed);
}

static void receive_relay_lost(struct coordinator *coordinator, const char *node, const Rg__Branch *lost)
{
    struct view_sender from;
    if (!find_sender(coordinator, lost->group, lost->epoch, node, &from))
        return;
    vote_tree_receive_lost(from.node, lost);
    voting_repeat(coordinator, from.group, from.node);
}

void coordinator_receive(struct coordinator *coordinator, const char *node, const Rg__ToCoordinator *message,
                         struct moment now)
{
    coordinator->now = now;
    struct view_sender from;
    switch (message->body_case) {
    case RG__TO_COORDINATOR__BODY_REPORT:
        if (find_sender(coordinator, message->report->group, message->report->epoch, node, &from))
            reports_receive(coordinator, from.group, from.node, message->report);
        break;
    case RG__TO_COORDINATOR__BODY_VOTE:
        if (find_sender(coordinator, message->vote->group, message->vote->epoch, node, &from))
            voting_receive(coordinator, from.group, from.node, message->vote);
        break;
    case RG__TO_COORDINATOR__BODY_RELAYED_VOTE:
        receive_relayed_vote(coordinator, node, message->relayed_vote);
        break;
    case RG__TO_COORDINATOR__BODY_RELAY_READY:
        if (find_sender(coordinator, message->relay_ready->group, message->relay_ready->epoch, node, &from))
            vote_tree_receive_ready(coordinator, from.group, from.node, message->relay_ready);
        break;
    case RG__TO_COORDINATOR__BODY_RELAY_LOST:
        receive_relay_lost(coordinator, node, message->relay_lost);
        break;
    case RG__TO_COORDINATOR__BODY_POSITIONS:
        if (find_sender(coordinator, message->positions->group, message->positions->epoch, node, &from))
            member_positions_receive(from.group, from.node, message->positions, now.us);
        break;
    case RG__TO_COORDINATOR__BODY_PROBE:
        if (find_sender(coordinator, message->probe->group, message->probe->epoch, node, &from) &&
            broken_paths_receive(coordinator, from.group, from.node, message->probe))
            groups_reconsider(coordinator, from.group);
        break;
    case RG__TO_COORDINATOR__BODY_PUT:
        if (message->put->item &&
            find_sender(coordinator, message->put->group, message->put->item->epoch, node, &from))
            rendezvous_put(coordinator, from.group, message->put->item);
        break;
    case RG__TO_COORDINATOR__BODY_GET:
        if (message->get->item &&
            find_sender(coordinator, message->get->group, message->get->item->epoch, node, &from))
            rendezvous_get(coordinator, from.group, from.node, message->get->item);
        break;
    case RG__TO_COORDINATOR__BODY_JOIN:
        receive_join(coordinator, node, message->join);
        break;
    case RG__TO_COORDINATOR__BODY_WITHDRAWAL:
        receive_withdrawal(coordinator, message->withdrawal->session_id);
        break;
    case RG__TO_COORDINATOR__BODY_CHANGE_REQUEST:
        change_requests_receive(coordinator, node, message->change_request);
        break;
    case RG__TO_COORDINATOR__BODY_QUERY:
        queries_receive(coordinator, node, message->query);
        break;
    case RG__TO_COORDINATOR__BODY_GPU_FAULT:
        gpu_marks_receive_fault(coordinator, node, message->gpu_fault);
        break;
    case RG__TO_COORDINATOR__BODY_ATTACH:
        attach_receive(coordinator, node, message->attach);
        break;
    case RG__TO_COORDINATOR__BODY_INQUIRY:
        attach_answer_inquiry(coordinator, node, message->inquiry);
        break;
    default:
        break;
    }
}

/* ---- Entries of the log ---- */

static void view_was_stored(struct coordinator *coordinator, Rg__View *view)
{
    struct group_state *group = groups_install_view(coordinator, view);
    founders_see_view(coordinator, view);
    node_failures_see_view(coordinator, view);
    spares_review(coordinator);
    if (group)
        groups_reconsider(coordinator, group);
    change_requests_see_view(coordinator, view->group);
}

/* The members are asked to quiesce before the requester hears, so that its next begin waits for
 * the change. */
static void change_was_stored(struct coordinator *coordinator, uint64_t group_id)
{
    groups_reconsider(coordinator, group_state_find(coordinator, group_id));
    change_requests_see_stored(coordinator, group_id);
}

static void drain_was_stored(struct coordinator *coordinator, const Rg__DrainChange *change)
{
    spares_review(coordinator);
    struct group_state *group;
    LIST_FOREACH (group, &coordinator->groups, link)
        groups_reconsider(coordinator, group);
    drain_see_stored(coordinator, change);
}

static void node_failure_was_stored(struct coordinator *coordinator, const Rg__CountedFailure *counted)
{
    node_failures_see_stored(coordinator, counted);
    spares_review(coordinator); /* which holds back those on a quarantined node */
}

void coordinator_applied(struct coordinator *coordinator, const Rg__Entry *entry, struct moment now)
{
    coordinator->now = now;
    switch (entry->body_case) {
    case RG__ENTRY__BODY_VIEW:
        view_was_stored(coordinator, entry->view);
        break;
    case RG__ENTRY__BODY_CHANGE:
        change_was_stored(coordinator, entry->change->group);
        break;
    case RG__ENTRY__BODY_DRAIN:
        drain_was_stored(coordinator, entry->drain);
        break;
    case RG__ENTRY__BODY_GPU_MARK:
        spares_review(coordinator); /* which refuses those on that GPU */
        break;
    case RG__ENTRY__BODY_GPU_CLEARANCE:
        gpu_marks_see_clearance(coordinator, entry->gpu_clearance);
        break;
    default:
        break;
    }
    if (entry->body_case == RG__ENTRY__BODY_RECOVERY && entry->recovery->node_failure)
        node_failure_was_stored(coordinator, entry->recovery->node_failure);
    events_wake_watchers(coordinator);
}

/* ---- Time ---- */

void coordinator_tick(struct coordinator *coordinator, bool was_paused, struct moment now)
{
    coordinator->now = now;
    /* A coordinator that could not listen blames nobody for the silence, and lets nothing time out before it
     * has read what arrived meanwhile. */
    bool was_out_of_touch = was_paused || !node_loss_hears_a_quorum(coordinator);
    if (was_out_of_touch) {
        node_loss_start_listening(coordinator);
    } else {
        founders_tick(coordinator);
        spares_review(coordinator);
    }
    node_failures_tick(coordinator, was_out_of_touch);

    struct group_state *group;
    LIST_FOREACH (group, &coordinator->groups, link)
        groups_tick(coordinator, group, was_out_of_touch);
    if (was_out_of_touch)
        return;
    LIST_FOREACH (group, &coordinator->groups, link)
        long_waits_tick(coordinator, group);
}

uint64_t coordinator_last_timeout_before(const struct coordinator *coordinator, uint64_t until_us)
{
    return node_loss_last_timeout_before(coordinator, until_us);
}

/* ---- Queries that take time ---- */

bool coordinator_has_queued_queries(const struct coordinator *coordinator)
{
    return !TAILQ_EMPTY(&coordinator->queued_queries);
}

void coordinator_answer_one(struct coordinator *coordinator, struct moment now)
{
    coordinator->now = now;
    queries_answer_oldest(coordinator);
}

void coordinator_replaced(struct coordinator *coordinator, const char *failure)
{
    voter_replacement_finish(coordinator, failure);
}
