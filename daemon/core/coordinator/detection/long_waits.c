#include "daemon/core/coordinator/detection/long_waits.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/core/coordinator/detection/positions.h"
#include "daemon/core/coordinator/model/effects.h"
#include "daemon/core/coordinator/planner/forecast.h"
#include "proto/page.h"
#include "proto/text.h"

enum { RANGES_BYTES_MAX = 96 };

void long_waits_announce(struct coordinator *coordinator, const struct group_state *group, const char *detail)
{
    const Rg__View *view = group->view;
    effect_propose_wait(coordinator,
                        MESSAGE(Wait, wait, .uid = view->uid, .name = view->name, .epoch = view->epoch,
                                .step = round_count_steps(group->votes.released),
                                .size = (uint32_t)group->size, .detail = (char *)detail));
}

/* ---- Which members are waited for ---- */

typedef bool member_test(const struct group_state *group, size_t rank);

static const struct group_node *node_of(const struct group_state *group, size_t rank)
{
    return group_state_node(group, group->view->members[rank]->node);
}

static bool is_silent(const struct group_state *group, size_t rank)
{
    return member_report_is_silent(&group->reports.members[rank]);
}

static bool is_unfenced(const struct group_state *group, size_t rank)
{
    return !node_of(group, rank)->is_fenced;
}

static bool is_building(const struct group_state *group, size_t rank)
{
    return !node_of(group, rank)->has_built;
}

/* Its build has not come to the point where it waits only for other members. */
static bool holds_up_the_build(const struct group_state *group, size_t rank)
{
    return is_building(group, rank) && group->reports.members[rank].progress.stopped_epoch != group->epoch;
}

static bool has_a_build_note(const struct group_state *group, size_t rank)
{
    return is_building(group, rank) && group->reports.members[rank].build_note;
}

static bool is_catching_up(const struct group_state *group, size_t rank)
{
    return !view_is_held_by(group->view, group->view->members[rank]);
}

static bool has_not_begun(const struct group_state *group, size_t rank)
{
    return group->positions[rank] && group->positions[rank]->doing == RG__POSITION__DOING__BETWEEN_STEPS;
}

/* The first rank that passes the test, or -1. */
static int find_member(const struct group_state *group, member_test *passes)
{
    for (size_t rank = 0; rank < group->size; rank++)
        if (passes(group, rank))
            return (int)rank;
    return -1;
}

/* ---- The words ---- */

__attribute__((format(printf, 2, 3))) static void append(char text[TEXT_BYTES_MAX], const char *format, ...)
{
    size_t used = strlen(text);
    va_list values;
    va_start(values, format);
    vsnprintf(text + used, TEXT_BYTES_MAX - used, format, values);
    va_end(values);
}

/* "members 0-3,7". It sorts the ids. */
static void append_ids(char text[TEXT_BYTES_MAX], uint32_t *ids, size_t count)
{
    char ranges[RANGES_BYTES_MAX];
    ids_sort(ids, count);
    ranges_format(ids, count, ranges, sizeof ranges);
    append(text, "%s %s", count == 1 ? "member" : "members", ranges);
}

static void append_members(char text[TEXT_BYTES_MAX], const struct group_state *group, member_test *passes)
{
    uint32_t *ids = allocate(group->size, sizeof *ids);
    size_t count = 0;
    for (size_t rank = 0; rank < group->size; rank++)
        if (passes(group, rank))
            ids[count++] = group->view->members[rank]->id;
    append_ids(text, ids, count);
    free(ids);
}

static void describe_shortage(const struct group_state *group, char text[TEXT_BYTES_MAX])
{
    const Rg__View *view = group->view;
    append(text, "for newcomers, for up to %s", duration_format(view->settings->newcomer_timeout_ms).text);
    if (view->n_vacancies > 0) {
        uint32_t *ids = allocate(view->n_vacancies, sizeof *ids);
        for (size_t i = 0; i < view->n_vacancies; i++)
            ids[i] = view->vacancies[i]->id;
        append(text, ", in place of ");
        append_ids(text, ids, view->n_vacancies);
        free(ids);
    }
    const struct pending_changes *pending = &group->reports.pending;
    for (size_t i = 0; i < pending->candidate_count; i++) {
        const struct spare_candidate *candidate = &pending->candidates[i];
        if (candidate->is_reserved && candidate->layout == LAYOUT_UNDECLARED) {
            append(text, "; process %" PRIu32 " on %s is getting ready for rank %" PRIu32, candidate->pid,
                   candidate->node, candidate->rank);
            return;
        }
    }
}

/* Names the members that hold up the others, or failing that, all that are not done. */
static void describe_build(const struct group_state *group, char text[TEXT_BYTES_MAX])
{
    append(text, "for ");
    int example = find_member(group, holds_up_the_build);
    if (example >= 0) {
        append_members(text, group, holds_up_the_build);
    } else {
        append_members(text, group, is_building);
        example = find_member(group, has_a_build_note);
    }
    append(text, " to build the communicator");
    if (example >= 0 && has_a_build_note(group, (size_t)example))
        append(text, "; member %" PRIu32 " waits for %s", group->view->members[example]->id,
               group->reports.members[example].build_note);
}

static void describe_sync(const struct group_state *group, char text[TEXT_BYTES_MAX])
{
    if (find_member(group, is_catching_up) >= 0) {
        append(text, "for the state to reach ");
        append_members(text, group, is_catching_up);
    } else {
        append(text, "for the buddies to restore their copies");
    }
    if (find_member(group, has_not_begun) < 0)
        return;
    append(text, ", which needs a begin from ");
    append_members(text, group, has_not_begun);
}

static void describe(const struct group_state *group, enum group_wait_kind kind, char text[TEXT_BYTES_MAX])
{
    switch (kind) {
    case WAIT_FOR_THE_SILENT:
        append(text, "for the silent ");
        append_members(text, group, is_silent);
        break;
    case WAIT_FOR_THE_FENCE:
        append(text, "for the daemons to fence ");
        append_members(text, group, is_unfenced);
        break;
    case WAIT_FOR_NEWCOMERS:
        describe_shortage(group, text);
        break;
    case WAIT_FOR_THE_BUILD:
        describe_build(group, text);
        break;
    case WAIT_FOR_THE_SYNC:
        describe_sync(group, text);
        break;
    default:
        break;
    }
    int busy = member_positions_find_busy(group);
    if (busy >= 0)
        append(text, "; member %" PRIu32 " is busy: %s", group->view->members[busy]->id,
               group->positions[busy]->busy);
}

/* ---- When to say them ---- */

static enum group_wait_kind classify(const struct group_state *group)
{
    if (forecast_waits_for_the_silent(group->view, &group->reports))
        return WAIT_FOR_THE_SILENT;
    if (group->recovery.phase == GROUP_FENCING && group->fence.fenced_node_count < group->node_count)
        return WAIT_FOR_THE_FENCE;
    if (group->recovery.phase != GROUP_STEADY)
        return WAIT_NONE;
    if (group->view->awaits_newcomers)
        return WAIT_FOR_NEWCOMERS;
    if (group->build.state == BUILD_RUNNING)
        return WAIT_FOR_THE_BUILD;
    if (group->build.state == BUILD_DONE && !group->reports.synced && view_owes_sync(group->view))
        return WAIT_FOR_THE_SYNC;
    return WAIT_NONE;
}

void long_waits_tick(struct coordinator *coordinator, struct group_state *group)
{
    struct group_long_waits *waits = &group->long_waits;
    enum group_wait_kind kind = classify(group);
    if (kind != waits->kind) {
        waits->kind = kind;
        waits->since_us = coordinator->now.us;
    }
    bool is_long =
        ms_elapsed_since(coordinator, waits->since_us) >= coordinator->inputs.settings.stall_notice_ms;
    if (kind == WAIT_NONE || !is_long || waits->was_announced[kind])
        return;
    waits->was_announced[kind] = true;
    char text[TEXT_BYTES_MAX] = "";
    describe(group, kind, text);
    long_waits_announce(coordinator, group, text);
}
