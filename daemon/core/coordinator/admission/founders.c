#include "daemon/core/coordinator/admission/founders.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/core/coordinator/admission/founder_checks.h"
#include "daemon/core/coordinator/detection/node_loss.h"
#include "daemon/core/coordinator/model/effects.h"
#include "daemon/core/coordinator/planner/buddy_choice.h"
#include "proto/text.h"
#include "proto/transitions.h"

static const state_set forming_transitions[] = {
    /* The last founder arrives, or an earlier group gives up the name. Without a move, the record is dropped
     * when it times out or loses its last founder. */
    [FORMING_OPEN] = TO(FORMING_PROPOSED),
    /* The record is dropped when the first view is stored. */
    [FORMING_PROPOSED] = FINAL_STATE,
};

static void set_phase(struct forming_group *forming, enum forming_phase phase)
{
    assert(TRANSITION_IS_ALLOWED(forming_transitions, forming->phase, phase));
    forming->phase = phase;
}

static struct forming_group *find_forming(const struct coordinator *coordinator, uint32_t uid,
                                          const char *name)
{
    struct forming_group *forming;
    LIST_FOREACH (forming, &coordinator->forming_groups, link)
        if (forming->uid == uid && strcmp(forming->first_join->name, name) == 0)
            return forming;
    return NULL;
}

bool founders_are_arriving(const struct coordinator *coordinator, uint32_t uid, const char *name)
{
    return find_forming(coordinator, uid, name) != NULL;
}

/* ---- Arriving ---- */

static void propose_first_view(struct coordinator *coordinator, struct forming_group *forming)
{
    set_phase(forming, FORMING_PROPOSED);
    uint8_t token[TOKEN_BYTES];
    uint64_t group_id;
    effect_random(coordinator, token, sizeof token);
    effect_random(coordinator, &group_id, sizeof group_id);

    Rg__Settings *settings = forming->first_join->settings;
    Rg__View view = RG__VIEW__INIT;
    view.group = group_id;
    view.uid = forming->uid;
    view.name = forming->first_join->name;
    view.settings = settings;
    view.origin = MESSAGE(Origin, origin, .cluster = coordinator->inputs.cluster);
    view.epoch = 1;
    view.step = settings->start_step;
    view.token = (ProtobufCBinaryData){.len = sizeof token, .data = token};
    view.n_members = settings->size;
    view.members = allocate(settings->size, sizeof(Rg__Member *));
    for (uint32_t id = 0; id < settings->size; id++)
        view.members[id] = &forming->by_id[id]->member;
    if (settings->buddies)
        buddies_found(&view);
    effect_propose(coordinator, ENTRY(VIEW, view, &view));
    free(view.members);
}

static void propose_if_ready(struct coordinator *coordinator, struct forming_group *forming)
{
    const Rg__Join *join = forming->first_join;
    if (forming->phase != FORMING_OPEN || forming->founder_count < join->settings->size)
        return;
    bool name_is_taken = state_find_named(coordinator->inputs.state, forming->uid, join->name) != NULL;
    if (!name_is_taken)
        propose_first_view(coordinator, forming);
}

static struct forming_group *start_forming(struct coordinator *coordinator, const Rg__ForwardedJoin *arrival)
{
    struct forming_group *forming = allocate(1, sizeof *forming);
    *forming = (struct forming_group){
        .phase = FORMING_OPEN,
        .uid = arrival->uid,
        .first_join = message_clone(&arrival->join->base),
        .since_wall_us = coordinator->now.wall_us,
        .by_id = allocate(arrival->join->settings->size, sizeof(struct founder *)),
    };
    TAILQ_INIT(&forming->by_arrival);
    LIST_INSERT_HEAD(&coordinator->forming_groups, forming, link);
    return forming;
}

static void add_founder(struct coordinator *coordinator, struct forming_group *forming, const char *node,
                        const Rg__ForwardedJoin *arrival)
{
    const Rg__Join *join = arrival->join;
    struct gpu_claim gpu = gpu_claim_of_join(join);
    struct founder *founder = allocate(1, sizeof *founder);
    founder->member =
        *MESSAGE(Member, member, .id = join->member, .place = join->member, .node = text_clone(node),
                 .pid = arrival->pid, .session_id = arrival->session_id, .step = join->settings->start_step,
                 .gpu_digest = gpu.digest, .shares_gpu = gpu.is_shared);
    founder->timeout_ms = join->timeout_ms;
    founder->arrived_us = coordinator->now.us;
    forming->by_id[join->member] = founder;
    TAILQ_INSERT_TAIL(&forming->by_arrival, founder, link);
    forming->founder_count++;
}

/* An agent repeats a founder until it has seen the first view, which may be on its way. */
static bool is_repeated(const struct stored_group *running, const struct forming_group *forming,
                        const Rg__ForwardedJoin *arrival)
{
    uint32_t id = arrival->join->member;
    if (running) {
        int rank = view_rank_of(running->view, id);
        if (rank >= 0 && running->view->members[rank]->session_id == arrival->session_id)
            return true;
    }
    if (!forming || id >= forming->first_join->settings->size || !forming->by_id[id])
        return false;
    return forming->by_id[id]->member.session_id == arrival->session_id;
}

void founders_receive(struct coordinator *coordinator, const char *node, const Rg__ForwardedJoin *arrival)
{
    const struct stored_group *running =
        state_find_named(coordinator->inputs.state, arrival->uid, arrival->join->name);
    struct forming_group *forming = find_forming(coordinator, arrival->uid, arrival->join->name);
    if (is_repeated(running, forming, arrival))
        return;

    struct founder_refusal refusal;
    if (founder_is_refused(coordinator, running, forming, node, arrival, &refusal)) {
        if (refusal.is_restriction) /* its launcher would only see it exit, and start it again */
            effect_propose_note(coordinator, arrival->uid, arrival->join->name,
                                MESSAGE(TaskNote, task_note, .kind = RG__TASK_NOTE__KIND__FOUNDER_REFUSED,
                                        .count = arrival->join->member, .text = refusal.why));
        effect_refuse(coordinator, node, arrival->session_id, refusal.code, refusal.why);
        if (forming && refusal.explains_absence)
            snprintf(forming->last_refusal, sizeof forming->last_refusal, "%s", refusal.why);
        return;
    }

    if (!forming)
        forming = start_forming(coordinator, arrival);
    add_founder(coordinator, forming, node, arrival);
    propose_if_ready(coordinator, forming);
}

/* ---- Going ---- */

static void drop_founder(struct forming_group *forming, struct founder *founder)
{
    TAILQ_REMOVE(&forming->by_arrival, founder, link);
    assert(TAILQ_FIRST(&forming->by_arrival) != founder); /* the static analyser cannot follow the macro */
    forming->by_id[founder->member.id] = NULL;
    forming->founder_count--;
    free(founder->member.node);
    free(founder);
}

/* With a NULL node, it drops them all. */
static void drop_founders_on(struct forming_group *forming, const char *node)
{
    struct founder *next;
    for (struct founder *founder = TAILQ_FIRST(&forming->by_arrival); founder; founder = next) {
        next = TAILQ_NEXT(founder, link);
        if (!node || strcmp(founder->member.node, node) == 0)
            drop_founder(forming, founder);
    }
}

static void drop_forming(struct forming_group *forming)
{
    drop_founders_on(forming, NULL);
    LIST_REMOVE(forming, link);
    message_free(forming->first_join);
    free(forming->by_id);
    free(forming);
}

void founders_withdraw(struct coordinator *coordinator, uint64_t session_id)
{
    struct forming_group *forming;
    LIST_FOREACH (forming, &coordinator->forming_groups, link) {
        if (forming->phase != FORMING_OPEN)
            continue;
        struct founder *founder;
        TAILQ_FOREACH (founder, &forming->by_arrival, link) {
            if (founder->member.session_id != session_id)
                continue;
            drop_founder(forming, founder);
            if (forming->founder_count == 0)
                drop_forming(forming);
            return;
        }
    }
}

void founders_forget_node(struct coordinator *coordinator, const char *node)
{
    struct forming_group *next;
    for (struct forming_group *forming = LIST_FIRST(&coordinator->forming_groups); forming; forming = next) {
        next = LIST_NEXT(forming, link);
        if (forming->phase == FORMING_OPEN)
            drop_founders_on(forming, node);
        if (forming->founder_count == 0)
            drop_forming(forming);
    }
}

void founders_see_view(struct coordinator *coordinator, const Rg__View *view)
{
    struct forming_group *forming = find_forming(coordinator, view->uid, view->name);
    if (!forming)
        return;
    if (view->epoch == 1)
        drop_forming(forming);
    else
        propose_if_ready(coordinator, forming);
}

void founders_free(struct coordinator *coordinator)
{
    struct forming_group *next;
    for (struct forming_group *forming = LIST_FIRST(&coordinator->forming_groups); forming; forming = next) {
        next = LIST_NEXT(forming, link);
        drop_forming(forming);
    }
}

/* ---- Waiting ---- */

/* "members 2-3 of 4 have not arrived" */
static void describe_wait(const struct forming_group *forming, bool has_given_up, char *out, size_t size)
{
    uint32_t expected = forming->first_join->settings->size;
    if (forming->founder_count == expected) {
        snprintf(out, size, "an earlier group of this name is still running");
        return;
    }
    uint32_t *ids = allocate(expected, sizeof *ids);
    size_t missing = 0;
    for (uint32_t id = 0; id < expected; id++)
        if (!forming->by_id[id])
            ids[missing++] = id;
    char ranges[128];
    ranges_format(ids, missing, ranges, sizeof ranges);
    free(ids);

    const char *negation = missing > 1 ? "have not" : "has not";
    if (has_given_up)
        negation = "never";
    snprintf(out, size, "%s %s of %" PRIu32 " %s arrived%s%.250s", missing > 1 ? "members" : "member", ranges,
             expected, negation, *forming->last_refusal ? "; one was refused because " : "",
             forming->last_refusal);
}

static void announce_a_long_wait(struct coordinator *coordinator, struct forming_group *forming)
{
    uint64_t waited_ms = ms_elapsed_since(coordinator, TAILQ_FIRST(&forming->by_arrival)->arrived_us);
    if (forming->wait_was_announced || waited_ms < coordinator->inputs.settings.stall_notice_ms)
        return;
    forming->wait_was_announced = true;
    char detail[TEXT_BYTES_MAX];
    describe_wait(forming, false, detail, sizeof detail);
    effect_propose_wait(coordinator,
                        MESSAGE(Wait, wait, .uid = forming->uid, .name = forming->first_join->name,
                                .step = forming->first_join->settings->start_step,
                                .size = forming->founder_count, .detail = detail));
}

static const struct founder *find_timed_out(const struct coordinator *coordinator,
                                            const struct forming_group *forming)
{
    const struct founder *founder;
    TAILQ_FOREACH (founder, &forming->by_arrival, link)
        if (ms_elapsed_since(coordinator, founder->arrived_us) >= founder->timeout_ms)
            return founder;
    return NULL;
}

/* The group is given up as a whole, so that every founder is told of the same missing members. */
static void give_up(struct coordinator *coordinator, struct forming_group *forming, uint32_t timeout_ms)
{
    char why[TEXT_BYTES_MAX];
    int used =
        snprintf(why, sizeof why, "the group did not form within %s: ", duration_format(timeout_ms).text);
    describe_wait(forming, true, why + used, sizeof why - used);
    const struct founder *founder;
    TAILQ_FOREACH (founder, &forming->by_arrival, link)
        effect_refuse(coordinator, founder->member.node, founder->member.session_id,
                      RG__REFUSAL__CODE__TIMED_OUT, why);
    drop_forming(forming);
}

/* Their ids become free, so that the job can be launched again elsewhere. If the node returns, its agent
 * repeats them. */
static void drop_unreachable_founders(const struct coordinator *coordinator, struct forming_group *forming)
{
    struct founder *next;
    for (struct founder *founder = TAILQ_FIRST(&forming->by_arrival); founder; founder = next) {
        next = TAILQ_NEXT(founder, link);
        if (node_loss_link_is_down(coordinator, founder->member.node))
            drop_founder(forming, founder);
    }
}

static void tick_open_group(struct coordinator *coordinator, struct forming_group *forming)
{
    drop_unreachable_founders(coordinator, forming);
    if (forming->founder_count == 0) {
        drop_forming(forming);
        return;
    }
    announce_a_long_wait(coordinator, forming);
    const struct founder *timed_out = find_timed_out(coordinator, forming);
    if (timed_out)
        give_up(coordinator, forming, timed_out->timeout_ms);
}

void founders_tick(struct coordinator *coordinator)
{
    struct forming_group *next;
    for (struct forming_group *forming = LIST_FIRST(&coordinator->forming_groups); forming; forming = next) {
        next = LIST_NEXT(forming, link);
        if (forming->phase == FORMING_OPEN)
            tick_open_group(coordinator, forming);
    }
}
