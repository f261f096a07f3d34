#include "daemon/core/coordinator/detection/broken_paths.h"

#include <stdio.h>
#include <stdlib.h>

#include "daemon/core/coordinator/detection/bad_nodes.h"
#include "daemon/core/coordinator/detection/hangs.h"
#include "daemon/core/coordinator/detection/long_waits.h"
#include "daemon/core/coordinator/detection/path_search.h"
#include "daemon/core/coordinator/planner/trial.h"

enum {
    ROUNDS_TO_FIND = 2,    /* one for the addresses, and one that tries the paths */
    ROUNDS_TO_CONFIRM = 3, /* and one that tries the failures again */
    ANSWER_TIMEOUTS = 2,   /* of silence_timeout: a probe itself takes up to one */
    NAMES_MAX = 2,         /* of nodes, in the evidence */
};

static uint64_t timeout_ms(const struct coordinator *coordinator)
{
    return coordinator->inputs.settings.silence_timeout_ms;
}

/* ---- Whether the group has a trouble that a broken path would explain ---- */

static bool keeps_failing(const struct group_state *group)
{
    Rg__Trouble trouble = group->reports.trouble;
    bool has_failed = trouble == RG__TROUBLE__TROUBLE_OPERATION || trouble == RG__TROUBLE__TROUBLE_BUILD ||
                      group->reports.build_overdue;
    return has_failed && group->view->retries > 0 && !group->reports.has_stepped;
}

static bool stands_still(const struct coordinator *coordinator, const struct group_state *group)
{
    if (group->build.state == BUILD_RUNNING)
        return ms_elapsed_since(coordinator, group->deadlines.waiting_since_us) >= timeout_ms(coordinator);
    struct stall stall = hangs_survey(coordinator, group);
    return stall.quiet_ms >= timeout_ms(coordinator) && stall_is_in_the_network(&stall);
}

/* An accused member explains the trouble by itself. */
static bool is_in_trouble(const struct coordinator *coordinator, const struct group_state *group)
{
    if (group->node_count < 2 || group->reports.accused_count > 0)
        return false;
    if (group->recovery.phase == GROUP_STEADY)
        return stands_still(coordinator, group);
    return group->recovery.phase == GROUP_FENCING && keeps_failing(group);
}

/* A firewall may keep out all probes, while the members use another network. So a failure counts only once
 * some probe has passed. Two nodes have no other path that could show that, so they try while all is well. */
static bool needs_a_first_try(const struct group_state *group)
{
    return group->node_count == 2 && group->build.state == BUILD_DONE && !group->paths.probes_have_passed &&
           !group->paths.was_tried;
}

/* ---- The verdict ---- */

static bool has_only_newcomers(const struct group_state *group, const struct group_node *node)
{
    for (size_t i = 0; i < node->member_count; i++)
        if (group->reports.has_stepped || !trial_includes(group->view, group->view->members[node->ranks[i]]))
            return false;
    return true;
}

/* Between the two ends of one path, the node with fewer members goes, and then the one with later ranks.
 * is_reversed gives the other choice. */
static enum outlook choose_nodes(const struct group_state *group, const struct broken_path *paths,
                                 size_t path_count, bool is_reversed, bool *is_going)
{
    struct cover_node *nodes = allocate(group->node_count, sizeof *nodes);
    for (size_t i = 0; i < group->node_count; i++) {
        const struct group_node *node = &group->nodes[i];
        uint64_t worth = (node->member_count + UINT64_C(1)) * group->size - node->ranks[0];
        nodes[i] = (struct cover_node){.is_new = has_only_newcomers(group, node),
                                       .worth = is_reversed ? UINT64_MAX - worth : worth};
    }
    path_cover_choose(nodes, group->node_count, paths, path_count, is_going);

    /* If most of the established nodes would have to go, it is the network that has failed. */
    size_t established_count = 0;
    size_t going_count = 0;
    for (size_t i = 0; i < group->node_count; i++) {
        established_count += !nodes[i].is_new;
        going_count += !nodes[i].is_new && is_going[i];
    }
    free(nodes);
    return 2 * going_count > established_count ? OUTLOOK_FAILS : bad_nodes_outlook(group, is_going);
}

static void describe_paths_of(const struct group_state *group, const struct broken_path *paths,
                              size_t path_count, uint32_t node, char text[TEXT_BYTES_MAX])
{
    char names[NAMES_MAX * (NAME_BYTES_MAX + sizeof ", ")] = "";
    size_t used = 0;
    size_t count = 0;
    for (size_t i = 0; i < path_count; i++) {
        const uint32_t *ends = paths[i].ends;
        if (ends[0] != node && ends[1] != node)
            continue;
        const char *other = group->nodes[ends[0] == node ? ends[1] : ends[0]].name;
        if (count < NAMES_MAX)
            used += (size_t)snprintf(names + used, sizeof names - used, "%s%s", count ? ", " : "", other);
        count++;
    }
    const char *trouble = "all members waited";
    if (group->recovery.phase == GROUP_FENCING)
        trouble = "the rebuilds failed";
    else if (group->build.state == BUILD_RUNNING)
        trouble = "the rebuild stood still";
    snprintf(text, TEXT_BYTES_MAX, "%s, and in two rounds of probes no connection passed between %s and %s%s",
             trouble, group->nodes[node].name, names, count > NAMES_MAX ? " and others" : "");
}

/* The path may yet heal, which is the group's only hope. The usual timeouts bound the wait. */
static void announce_once(struct coordinator *coordinator, struct group_state *group,
                          const struct broken_path *paths, size_t path_count)
{
    if (group->paths.was_announced)
        return;
    group->paths.was_announced = true;
    char evidence[TEXT_BYTES_MAX], text[TEXT_BYTES_MAX];
    describe_paths_of(group, paths, path_count, paths[0].ends[0], evidence);
    snprintf(text, sizeof text, "%.440s; the group cannot spare the nodes that would mend that", evidence);
    long_waits_announce(coordinator, group, text);
}

static void judge(struct coordinator *coordinator, struct group_state *group)
{
    /* A wait may be innocent, and the members may never need the way that a firewall blocks. */
    bool takes_one_way = group->view->retries > 0 && !group->reports.has_stepped;
    size_t count;
    struct broken_path *paths = path_search_list_broken(group, group->paths.search, takes_one_way, &count);
    if (count == 0) {
        free(paths);
        return;
    }
    bool *is_going = allocate(group->node_count, sizeof *is_going);
    enum outlook reversed = choose_nodes(group, paths, count, true, is_going);
    enum outlook outlook = choose_nodes(group, paths, count, false, is_going);
    if (reversed > outlook)
        outlook = choose_nodes(group, paths, count, true, is_going);

    if (outlook == OUTLOOK_FAILS)
        announce_once(coordinator, group, paths, count);
    for (uint32_t node = 0; outlook != OUTLOOK_FAILS && node < group->node_count; node++) {
        if (!is_going[node])
            continue;
        char evidence[TEXT_BYTES_MAX];
        describe_paths_of(group, paths, count, node, evidence);
        bad_nodes_accuse(group, &group->nodes[node], RG__RULE__RULE_UNREACHABLE, evidence);
    }
    free(is_going);
    free(paths);
}

/* ---- The rounds ---- */

static void start_search(struct coordinator *coordinator, struct group_state *group)
{
    group->paths.search = path_search_create(group);
    path_search_begin_round(coordinator, group, group->paths.search);
}

static void drop_search(struct group_state *group)
{
    free(group->paths.search);
    group->paths.search = NULL;
}

static void end_round(struct coordinator *coordinator, struct group_state *group)
{
    struct path_search *search = group->paths.search;
    path_search_close_round(group, search);
    if (search->round_count < ROUNDS_TO_FIND) {
        path_search_begin_round(coordinator, group, search);
        return;
    }
    group->paths.was_tried = true;
    if (search->has_reached)
        group->paths.probes_have_passed = true;
    if (search->has_failures && group->paths.probes_have_passed && is_in_trouble(coordinator, group))
        judge(coordinator, group);
}

bool broken_paths_receive(struct coordinator *coordinator, struct group_state *group,
                          const struct group_node *node, const Rg__Probe *answer)
{
    if (!group->paths.search || group->recovery.phase == GROUP_DECIDING ||
        !path_search_receive(group, group->paths.search, node, answer))
        return false;
    end_round(coordinator, group);
    return true;
}

void broken_paths_tick(struct coordinator *coordinator, struct group_state *group, bool was_out_of_touch)
{
    if (was_out_of_touch || !(is_in_trouble(coordinator, group) || needs_a_first_try(group))) {
        drop_search(group);
        return;
    }
    struct path_search *search = group->paths.search;
    if (!search) {
        start_search(coordinator, group);
        return;
    }
    /* Even if its probes are refused at once, a path has to stay broken for a whole timeout. */
    uint64_t round_ms = ms_elapsed_since(coordinator, search->began_us);
    if (search->is_open && round_ms >= ANSWER_TIMEOUTS * timeout_ms(coordinator))
        end_round(coordinator, group);
    else if (!search->is_open && round_ms >= timeout_ms(coordinator))
        path_search_begin_round(coordinator, group, search);
}

bool broken_paths_delay_the_decision(struct coordinator *coordinator, struct group_state *group)
{
    if (!is_in_trouble(coordinator, group))
        return false;
    if (!group->paths.search)
        start_search(coordinator, group);
    const struct path_search *search = group->paths.search;
    uint32_t closed_count = search->round_count - search->is_open;
    return closed_count < (search->has_failures ? ROUNDS_TO_CONFIRM : ROUNDS_TO_FIND);
}

void broken_paths_carry_over(const struct group_state *previous, struct group_state *group)
{
    group->paths.probes_have_passed = previous->paths.probes_have_passed;
}
