#include "daemon/core/coordinator/queries/drain.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/core/coordinator/admission/forming_group.h"
#include "daemon/core/coordinator/model/effects.h"
#include "daemon/core/coordinator/queries/nodes.h"

enum { BLOCKERS_MAX = 64 };

static bool is_drained(const struct coordinator *coordinator, const char *node)
{
    return drains_find(&coordinator->inputs.state->drains, node) != NULL;
}

/* ---- Draining and undraining ---- */

static bool is_refused(const struct coordinator *coordinator, const Rg__DrainNode *request, char *why)
{
    if (!name_is_valid(request->node)) {
        snprintf(why, TEXT_BYTES_MAX, BAD_NODE_NAME_TEXT);
        return true;
    }
    if (!known_nodes_include(coordinator, request->node)) {
        snprintf(why, TEXT_BYTES_MAX, "the cluster has no node %s: see 'regroup nodes'", request->node);
        return true;
    }
    bool adds_a_drain = !request->undo && !is_drained(coordinator, request->node);
    if (adds_a_drain && coordinator->inputs.state->drains.count == NODES_MAX) {
        snprintf(why, TEXT_BYTES_MAX, "at most %d nodes can be drained", NODES_MAX);
        return true;
    }
    return false;
}

void drain_receive_command(struct coordinator *coordinator, const char *node, const Rg__ForwardedQuery *asked)
{
    const Rg__DrainNode *request = asked->query->drain;
    char why[TEXT_BYTES_MAX];
    if (is_refused(coordinator, request, why)) {
        effect_refuse(coordinator, node, asked->session_id, RG__REFUSAL__CODE__INVALID, why);
        return;
    }

    /* An operator may drain a node again just to wait for it. That keeps the time and the haste, and the
     * reason unless there is a new one. */
    bool now = request->now;
    int64_t time_us = coordinator->now.wall_us;
    const char *reason = request->reason;
    const Rg__Drain *earlier = drains_find(&coordinator->inputs.state->drains, request->node);
    if (earlier) {
        time_us = earlier->time_us;
        now = now || earlier->now;
        if (!*reason)
            reason = earlier->reason;
    }
    char printable_reason[NOTE_BYTES_MAX];
    text_copy_printable(printable_reason, sizeof printable_reason, reason);

    Rg__Drain *drain = MESSAGE(Drain, drain, .node = request->node, .reason = printable_reason,
                               .time_us = time_us, .now = now);
    Rg__DrainChange *change = MESSAGE(DrainChange, drain_change, .drain = drain, .undo = request->undo,
                                      .asker = (char *)node, .session_id = asked->session_id);
    effect_propose(coordinator, ENTRY(DRAIN, drain, change));
}

void drain_see_stored(struct coordinator *coordinator, const Rg__DrainChange *change)
{
    effect_answer_done(coordinator, change->asker, change->session_id);
}

/* ---- What keeps a node from being taken down ---- */

struct drain_blockers {
    size_t count;
    Rg__Blocker list[BLOCKERS_MAX];
    char texts[BLOCKERS_MAX][2 * TEXT_BYTES_MAX];
};

enum blocker_duration {
    LASTING, /* until the operator does something */
    PASSING, /* it is worth waiting for */
};

__attribute__((format(printf, 3, 4))) static void
add_blocker(struct drain_blockers *blockers, enum blocker_duration duration, const char *format, ...)
{
    /* At the bound a lasting blocker replaces the last one, since it decides the outcome. */
    if (blockers->count < BLOCKERS_MAX)
        blockers->count++;
    else if (duration == PASSING)
        return;
    size_t at = blockers->count - 1;

    va_list values;
    va_start(values, format);
    vsnprintf(blockers->texts[at], sizeof blockers->texts[at], format, values);
    va_end(values);
    blockers->list[at] =
        *MESSAGE(Blocker, blocker, .text = blockers->texts[at], .is_passing = duration == PASSING);
}

static void check_quorum(const struct coordinator *coordinator, const char *node,
                         struct drain_blockers *blockers)
{
    const struct voters *voters = coordinator->inputs.voters;
    const struct voter *voter = voters_find(voters, node);
    /* Without an address, it is a daemon that has no peers. */
    if (!voter || voter->is_standby || !*voter->address)
        return;

    size_t vote_count = 0;
    size_t up = 0;
    size_t expected_back = 0;
    char absent[VOTERS_MAX * (NAME_BYTES_MAX + sizeof "; is drained ")] = "";
    for (size_t i = 0; i < voters->count; i++) {
        const char *name = voters->list[i].name;
        if (voters->list[i].is_standby)
            continue;
        vote_count++;
        if (strcmp(name, node) == 0)
            continue;
        Rg__NodeStatus__State state = known_node_state(coordinator, name);
        const char *absence;
        if (is_drained(coordinator, name)) {
            absence = "drained";
        } else if (state == RG__NODE_STATUS__STATE__LOST) {
            absence = "lost";
        } else if (state == RG__NODE_STATUS__STATE__DOWN) {
            absence = "down";
            expected_back++;
        } else {
            up++;
            continue;
        }
        size_t length = strlen(absent);
        snprintf(absent + length, sizeof absent - length, "; %s is %s", name, absence);
    }

    size_t needed = vote_count / 2 + 1;
    if (up >= needed)
        return;
    enum blocker_duration duration = up + expected_back >= needed ? PASSING : LASTING;
    add_blocker(blockers, duration, "the quorum needs %zu of %zu voters, and without %s it has %zu%s", needed,
                vote_count, node, up, absent);
}

static void check_members(const struct coordinator *coordinator, const char *node,
                          struct drain_blockers *blockers)
{
    const struct group_state *group;
    LIST_FOREACH (group, &coordinator->groups, link) {
        const struct group_node *there = group_state_node(group, node);
        if (!there)
            continue;
        char members[TEXT_BYTES_MAX];
        snprintf(members, sizeof members, "group %s of user %" PRIu32 " has %" PRIu32 " member%s there",
                 group->view->name, group->view->uid, there->member_count,
                 there->member_count == 1 ? "" : "s");
        /* Each stage of a drain starts a view, whose members' layouts are known only once it is built. */
        if (group->changes.blocker && group->view->settings->buddies && group->build.state == BUILD_RUNNING)
            add_blocker(blockers, PASSING, "%s, and is rebuilding", members);
        else if (group->changes.blocker)
            add_blocker(blockers, LASTING, "%s, and %s", members, group->changes.blocker);
        else if (group->changes.are_staged)
            add_blocker(blockers, PASSING,
                        "%s until a sync has given the last copy of some state to other members%s", members,
                        group->view->awaits_newcomers ? ", which waits for newcomers" : "");
        else
            add_blocker(blockers, PASSING, "%s until its next step boundary", members);
    }
}

static bool has_a_founder_on(const struct forming_group *forming, const char *node)
{
    const struct founder *founder;
    TAILQ_FOREACH (founder, &forming->by_arrival, link)
        if (strcmp(founder->member.node, node) == 0)
            return true;
    return false;
}

static void check_founders(const struct coordinator *coordinator, const char *node,
                           struct drain_blockers *blockers)
{
    const struct forming_group *forming;
    LIST_FOREACH (forming, &coordinator->forming_groups, link)
        if (has_a_founder_on(forming, node))
            add_blocker(blockers, PASSING, "group %s of user %" PRIu32 " is forming, with a founder there",
                        forming->first_join->name, forming->uid);
}

/* Spares are sent away as the drain is applied, so none is left to wait for. */
void drain_answer_check(struct coordinator *coordinator, const char *node, const Rg__ForwardedQuery *asked)
{
    const char *drained = asked->query->drain_check->node;
    if (!name_is_valid(drained)) {
        effect_refuse(coordinator, node, asked->session_id, RG__REFUSAL__CODE__INVALID, BAD_NODE_NAME_TEXT);
        return;
    }
    struct drain_blockers *blockers = allocate(1, sizeof *blockers);
    if (is_drained(coordinator, drained)) {
        check_quorum(coordinator, drained, blockers);
        check_members(coordinator, drained, blockers);
        check_founders(coordinator, drained, blockers);
    } else {
        add_blocker(blockers, LASTING, "%s has been undrained", drained);
    }

    Rg__Blocker *pointers[BLOCKERS_MAX];
    for (size_t i = 0; i < blockers->count; i++)
        pointers[i] = &blockers->list[i];
    Rg__Blockers *answer = MESSAGE(Blockers, blockers, .n_blockers = blockers->count, .blockers = pointers);
    effect_answer(coordinator, node, asked->session_id, ANSWER(BLOCKERS, blockers, answer));
    free(blockers);
}
