#include "daemon/core/coordinator/admission/spares.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/core/coordinator/admission/founders.h"
#include "daemon/core/coordinator/admission/obstacles.h"
#include "daemon/core/coordinator/admission/reservations.h"
#include "daemon/core/coordinator/admission/restrictions.h"
#include "daemon/core/coordinator/changes/review.h"
#include "daemon/core/coordinator/detection/node_loss.h"
#include "daemon/core/coordinator/model/effects.h"
#include "daemon/core/coordinator/planner/next_membership.h"
#include "proto/page.h"
#include "proto/text.h"

/* How long a newcomer waits for the founders of a new group, when the last one of that name is over. */
enum { SUCCESSOR_WAIT_MS = 5000 };

/* In place of a refusal's code. */
#define MAY_WAIT ((Rg__Refusal__Code)0)

static struct spare *find(const struct coordinator *coordinator, uint64_t session_id)
{
    struct spare *spare;
    TAILQ_FOREACH (spare, &coordinator->spares, link)
        if (spare->candidate.session_id == session_id)
            return spare;
    return NULL;
}

static void drop(struct coordinator *coordinator, struct spare *spare)
{
    struct group_state *group = group_state_find(coordinator, spare->group_id);
    TAILQ_REMOVE(&coordinator->spares, spare, link);
    message_free(spare->join);
    free(spare);
    if (group) /* whose pending changes point into the spare */
        changes_review(coordinator, group);
}

/* ---- Whether a spare waits in vain ---- */

/* The event with which the latest group of the spare's name ended or failed, if that is still known. */
static const Rg__Event *find_last_end(const struct coordinator *coordinator, const struct spare *spare)
{
    const struct history *history = &coordinator->inputs.state->history;
    for (const Rg__Event *event = history_newest(history); event;
         event = history_before(history, event->sequence)) {
        bool is_end = event->kind == RG__EVENT__KIND__ENDED || event->kind == RG__EVENT__KIND__FAILED;
        if (is_end && event->uid == spare->uid && strcmp(event->group, spare->join->name) == 0)
            return event;
    }
    return NULL;
}

/* end may be NULL. */
static void describe_end(const Rg__Event *end, const struct spare *spare, char *why)
{
    if (end && end->kind == RG__EVENT__KIND__FAILED)
        snprintf(why, TEXT_BYTES_MAX, "group %s has failed: %.300s", spare->join->name, end->detail);
    else
        snprintf(why, TEXT_BYTES_MAX, "group %s has ended", spare->join->name);
}

static Rg__Refusal__Code judge_without_group(const struct coordinator *coordinator, const struct spare *spare,
                                             char *why)
{
    /* join->awaited names the group that an earlier coordinator enrolled the spare with. */
    const Rg__Join *join = spare->join;
    if (spare->group_id || (join->awaited && missing_group_is_over(coordinator, join->awaited))) {
        describe_end(find_last_end(coordinator, spare), spare, why);
        return RG__REFUSAL__CODE__ENDED;
    }
    if (join->awaited)
        return MAY_WAIT; /* for the coordinator that knows that group */

    uint64_t waited_ms = ms_elapsed_since(coordinator, spare->arrived_us);
    bool has_timed_out = waited_ms >= join->timeout_ms;
    bool has_waited_for_a_successor = waited_ms >= SUCCESSOR_WAIT_MS || has_timed_out;
    if (has_waited_for_a_successor && !founders_are_arriving(coordinator, spare->uid, join->name)) {
        const Rg__Event *end = find_last_end(coordinator, spare);
        if (end) {
            describe_end(end, spare, why);
            return RG__REFUSAL__CODE__ENDED;
        }
    }
    if (!has_timed_out)
        return MAY_WAIT;
    snprintf(why, TEXT_BYTES_MAX, "no group named %s formed within %s", join->name,
             duration_format(join->timeout_ms).text);
    return RG__REFUSAL__CODE__TIMED_OUT;
}

static bool backend_differs(const struct group_state *group, const struct spare *spare, char *why)
{
    const char *own = spare->join->settings->backend;
    const char *of_group = group->view->settings->backend;
    if (strcmp(own, of_group) == 0)
        return false;
    snprintf(why, TEXT_BYTES_MAX, "its backend is %s, and the group's is %s", own, of_group);
    return true;
}

/* A program has to be written for buddies, so a newcomer cannot just take that setting from the group. One
 * with an earlier library, or an earlier daemon on its node, ends here too. */
static bool buddies_differ(const struct group_state *group, const struct spare *spare, char *why)
{
    bool own = spare->join->settings->buddies;
    if (own == (bool)group->view->settings->buddies)
        return false;
    if (own)
        snprintf(why, TEXT_BYTES_MAX, "it has the option buddies, and the group does not");
    else
        snprintf(
            why, TEXT_BYTES_MAX,
            "the group has the option buddies, and it does not, or its node's daemon is too old for that");
    return true;
}

/* Whether the spare's layout is known to fit no position in a unit that it may take. */
static bool layout_cannot_fit(const struct group_state *group, const struct spare *spare, char *why)
{
    const struct spare_candidate *candidate = &spare->candidate;
    uint32_t unit = settings_unit(group->view->settings);
    uint64_t *layouts = layouts_by_unit_position(group->view, &group->reports);
    bool takes_newcomers = false;
    bool may_fit = false;
    for (uint32_t unit_position = 0; unit_position < unit; unit_position++) {
        uint64_t wanted = layouts[unit_position];
        if (wanted == LAYOUT_UNPROTECTED)
            continue;
        takes_newcomers = true;
        bool may_take_it = !candidate->is_reserved || candidate->place % unit == unit_position;
        bool is_unknown = wanted == LAYOUT_UNDECLARED || candidate->layout == LAYOUT_UNDECLARED;
        if (may_take_it && (is_unknown || wanted == candidate->layout))
            may_fit = true;
    }
    free(layouts);

    if (may_fit)
        return false;
    if (takes_newcomers)
        snprintf(
            why, TEXT_BYTES_MAX,
            "its protected layout differs from the group's: the sizes given to regroup_protect, in their "
            "order, and the use of a sync callback or options.stateless must be the same");
    else
        snprintf(
            why, TEXT_BYTES_MAX,
            "the group takes no newcomers, since it has no protected state, no sync callback, and is not "
            "stateless");
    return true;
}

/* Gives MAY_WAIT, or the code of a refusal and why. group may be NULL. */
static Rg__Refusal__Code judge(struct coordinator *coordinator, struct spare *spare,
                               const struct group_state *group, char *why)
{
    if (restrictions_bar_node(coordinator, spare->candidate.node, why))
        return RG__REFUSAL__CODE__DRAINED;
    if (restrictions_bar_gpu(coordinator, spare->candidate.node, spare->join->gpu, why))
        return RG__REFUSAL__CODE__INVALID;
    if (!group)
        return judge_without_group(coordinator, spare, why);
    if (backend_differs(group, spare, why) || buddies_differ(group, spare, why) ||
        layout_cannot_fit(group, spare, why))
        return RG__REFUSAL__CODE__INVALID;
    if (obstacles_review(coordinator, group, spare, why))
        return RG__REFUSAL__CODE__INVALID;
    if (reservation_has_lapsed(coordinator, group, spare, why))
        return RG__REFUSAL__CODE__TIMED_OUT;
    return MAY_WAIT;
}

/* ---- A spare's way from its arrival to a view ---- */

/* The running group that the spare is meant for, or NULL. */
static const struct group_state *group_of(const struct coordinator *coordinator, const struct spare *spare)
{
    const Rg__Join *join = spare->join;
    /* Once enrolled it goes by the id, so that it never joins a later group of the same name. */
    if (spare->group_id || join->awaited) {
        uint64_t id = spare->group_id ? spare->group_id : join->awaited->group;
        const struct group_state *group = group_state_find(coordinator, id);
        if (group && group->view->uid == spare->uid)
            return group;
        return NULL;
    }
    /* If founders arrive while a group of the same name is ending, a new spare belongs to them. */
    if (founders_are_arriving(coordinator, spare->uid, join->name))
        return NULL;
    const struct stored_group *stored = state_find_named(coordinator->inputs.state, spare->uid, join->name);
    return stored ? group_state_find(coordinator, stored->view->group) : NULL;
}

static void enrol(struct coordinator *coordinator, struct spare *spare, const struct group_state *group)
{
    spare->group_id = group->id;
    effect_reply(coordinator, spare->candidate.node, spare->candidate.session_id,
                 TO_CLIENT(ENROLLED, enrolled, VIEW_REF(group->view)));
}

/* Returns false if the spare has been dropped. */
static bool review(struct coordinator *coordinator, struct spare *spare)
{
    const struct spare_candidate *candidate = &spare->candidate;
    const struct group_state *group = group_of(coordinator, spare);
    bool is_member = group && group_state_has_session(group, candidate->node, candidate->session_id);
    if (is_member || node_loss_link_is_down(coordinator, candidate->node)) {
        drop(coordinator, spare);
        return false;
    }
    /* The view on its way to the log may give the spare a place, which a refusal would leave empty. */
    if (group && spare->group_id && group->recovery.phase == GROUP_DECIDING)
        return true;

    char why[TEXT_BYTES_MAX];
    Rg__Refusal__Code refusal = judge(coordinator, spare, group, why);
    if (refusal != MAY_WAIT) {
        effect_refuse(coordinator, candidate->node, candidate->session_id, refusal, why);
        drop(coordinator, spare);
        return false;
    }
    if (group && !spare->group_id)
        enrol(coordinator, spare, group);
    return true;
}

static struct spare *add(struct coordinator *coordinator, const char *node, const Rg__ForwardedJoin *arrival)
{
    struct spare *spare = allocate(1, sizeof *spare);
    spare->uid = arrival->uid;
    spare->join = message_clone(&arrival->join->base);
    spare->arrived_us = coordinator->now.us;
    spare->candidate = (struct spare_candidate){
        .pid = arrival->pid,
        .session_id = arrival->session_id,
        .gpu = gpu_claim_of_join(arrival->join),
        .obstacle = spare->obstacle,
    };
    snprintf(spare->candidate.node, sizeof spare->candidate.node, "%s", node);
    TAILQ_INSERT_TAIL(&coordinator->spares, spare, link);
    return spare;
}

struct group_state *spares_receive(struct coordinator *coordinator, const char *node,
                                   const Rg__ForwardedJoin *arrival)
{
    struct spare *spare = find(coordinator, arrival->session_id);
    if (!spare)
        spare = add(coordinator, node, arrival);
    spare->candidate.layout = arrival->layout;
    reservations_receive(coordinator, spare, arrival->join);
    if (!review(coordinator, spare))
        return NULL;
    return group_state_find(coordinator, spare->group_id);
}

void spares_withdraw(struct coordinator *coordinator, uint64_t session_id)
{
    struct spare *spare = find(coordinator, session_id);
    if (spare)
        drop(coordinator, spare);
}

void spares_forget_node(struct coordinator *coordinator, const char *node)
{
    struct spare *next;
    for (struct spare *spare = TAILQ_FIRST(&coordinator->spares); spare; spare = next) {
        next = TAILQ_NEXT(spare, link);
        if (!node || strcmp(spare->candidate.node, node) == 0)
            drop(coordinator, spare);
    }
}

void spares_review(struct coordinator *coordinator)
{
    struct spare *next;
    for (struct spare *spare = TAILQ_FIRST(&coordinator->spares); spare; spare = next) {
        next = TAILQ_NEXT(spare, link);
        review(coordinator, spare);
    }
}
