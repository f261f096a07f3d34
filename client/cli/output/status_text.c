/* Prints the text of 'regroup status': a paragraph for each group, or a line if there are many. */
#include "client/cli/output/status_text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/errors.h"
#include "client/cli/output/buddies.h"
#include "client/cli/output/describe.h"
#include "client/cli/output/fixed_text.h"
#include "client/cli/output/fold.h"
#include "client/cli/output/placement.h"
#include "client/cli/output/sorting.h"
#include "client/cli/output/status_lookup.h"
#include "client/cli/owner.h"
#include "proto/text.h"
#include "proto/view.h"

/* What there is room for without --all. */
enum {
    DEPARTURES_SHOWN_MAX = 8,
    REASONS_SHOWN_MAX = 8,
    STRAGGLERS_SHOWN_MAX = 8,
    PARAGRAPHS_MAX = 5,          /* with more groups than this, most get only a line */
    TROUBLED_PARAGRAPHS_MAX = 2, /* and so many still get a paragraph, if they are in trouble */
    BRIEF_LINES_MAX = 20,
};

/* The worst first. */
enum group_concern {
    CONCERN_STALLED, /* members have waited long in a collective or a vote */
    CONCERN_WAITING, /* it has too few members to go on */
    CONCERN_SILENT,  /* some members' heartbeats have stopped */
    CONCERN_RECOVERING,
    CONCERN_FORMING,
    CONCERN_REDUCED, /* it runs with fewer members than it began with */
    CONCERN_NONE,
};

static size_t founders_of(const Rg__GroupStatus *group)
{
    return group->settings ? group->settings->size : group->n_members;
}

static enum group_concern concern_of(const Rg__GroupStatus *group)
{
    if (group->stall)
        return CONCERN_STALLED;
    if (group->state == RG__GROUP_STATUS__STATE__WAITING)
        return CONCERN_WAITING;
    if (group->n_silent > 0)
        return CONCERN_SILENT;
    if (group->state == RG__GROUP_STATUS__STATE__FORMING)
        return CONCERN_FORMING;
    if (group->state != RG__GROUP_STATUS__STATE__RUNNING)
        return CONCERN_RECOVERING;
    if (group->n_members < founders_of(group))
        return CONCERN_REDUCED;
    return CONCERN_NONE;
}

static struct fixed_text label_of(const Rg__GroupStatus *group)
{
    bool has_owner = group->owner_case == RG__GROUP_STATUS__OWNER_UID;
    return has_owner ? owner_label(group->uid, group->name) : text_format("%s", group->name);
}

static int by_concern(const void *left, const void *right)
{
    const Rg__GroupStatus *a = *(Rg__GroupStatus *const *)left;
    const Rg__GroupStatus *b = *(Rg__GroupStatus *const *)right;
    int difference = compare_numbers(concern_of(a), concern_of(b));
    if (difference != 0)
        return difference;
    return strcmp(label_of(a).text, label_of(b).text);
}

static int by_reason(const void *left, const void *right)
{
    const Rg__Position *a = *(Rg__Position *const *)left;
    const Rg__Position *b = *(Rg__Position *const *)right;
    int difference = strcmp(a->busy, b->busy);
    if (difference != 0)
        return difference;
    return compare_numbers(a->id, b->id);
}

struct status_straggler {
    const Rg__Member *member;
    uint32_t lead_us; /* its usual time from a step's begin to the first collective */
};

static int slowest_first(const void *left, const void *right)
{
    const struct status_straggler *a = left, *b = right;
    if (a->lead_us != b->lead_us)
        return compare_numbers(b->lead_us, a->lead_us);
    return compare_numbers(a->member->id, b->member->id);
}

static enum screen_colour colour_of(enum group_concern concern)
{
    if (concern <= CONCERN_SILENT)
        return COLOUR_RED;
    if (concern == CONCERN_NONE)
        return COLOUR_GREEN;
    return COLOUR_YELLOW;
}

static void print_name_and_state(const struct cli_screen *screen, const Rg__GroupStatus *group)
{
    screen_coloured(screen, COLOUR_BOLD, label_of(group).text);
    fputs(": ", screen->out);
    screen_coloured(screen, colour_of(concern_of(group)), group_state_name(group->state));
}

static void print_stall(const struct cli_screen *screen, const Rg__Stall *stall)
{
    fputs("  ", screen->out);
    screen_coloured(
        screen, COLOUR_RED,
        text_format("stalled for %s: %s", describe_duration(stall->waited_ms).text, stall->summary).text);
    fputc('\n', screen->out);
}

/* One line for each reason, since a whole group often gives the same. */
static void print_busy(const struct cli_screen *screen, const Rg__GroupStatus *group)
{
    size_t total = group->n_positions;
    size_t lines_left = screen_limit(screen, total, REASONS_SHOWN_MAX);
    size_t count = 0; /* of the ids with the current reason */
    size_t unshown = 0;
    Rg__Position **positions = sorted_copy(group->positions, total, sizeof(Rg__Position *), by_reason);
    uint32_t *ids = allocated(calloc(total + 1, sizeof *ids));
    for (size_t i = 0; i < total; i++) {
        const char *reason = positions[i]->busy;
        if (!*reason)
            continue;
        ids[count++] = positions[i]->id;
        if (i + 1 < total && strcmp(reason, positions[i + 1]->busy) == 0)
            continue;
        if (lines_left > 0) {
            lines_left--;
            char *ranges = fold_ids(ids, count, screen->all);
            screen_line(screen, "  busy: %s (%s)", ranges, reason);
            free(ranges);
        } else {
            unshown += count;
        }
        count = 0;
    }
    screen_omitted(screen, "  busy: ", unshown);
    free(ids);
    free(positions);
}

static void print_stragglers(const struct cli_screen *screen, const Rg__GroupStatus *group)
{
    struct id_set ids = id_set_from(group->stragglers, group->n_stragglers);
    struct status_straggler *found = allocated(calloc(group->n_members + 1, sizeof *found));
    size_t count = 0;
    for (size_t rank = 0, cursor = 0; rank < group->n_members; rank++) {
        const Rg__Position *position = status_next_position(group, rank, &cursor);
        if (position && id_set_has(ids, position->id))
            found[count++] =
                (struct status_straggler){.member = group->members[rank], .lead_us = position->lead_us};
    }
    qsort(found, count, sizeof *found, slowest_first);
    size_t shown = screen_limit(screen, count, STRAGGLERS_SHOWN_MAX);
    for (size_t i = 0; i < shown; i++)
        screen_line(
            screen,
            "  straggler: %" PRIu32 " on %s takes %.1f ms to its first collective; the median is %.1f ms",
            found[i].member->id, found[i].member->node, found[i].lead_us / 1e3, group->median_lead_us / 1e3);
    screen_omitted(screen, "  straggler: ", count - shown);
    free(found);
    free(ids.ids);
}

static void print_reservations(const struct cli_screen *screen, const Rg__GroupStatus *group)
{
    size_t count = 0;
    size_t room = screen_limit(screen, group->n_reserved, REASONS_SHOWN_MAX);
    for (size_t i = 0; i < group->n_reserved; i++) {
        const Rg__Reserved *reserved = group->reserved[i];
        if (reserved->is_ready || reserved->spare >= group->n_spares)
            continue;
        count++;
        if (count > room)
            continue;
        const Rg__Member *spare = group->spares[reserved->spare];
        screen_line(screen, "  getting ready: rank %" PRIu32 " on %s, pid %" PRIu32 ", for %s",
                    reserved->rank, spare->node, spare->pid, describe_duration(reserved->held_ms).text);
    }
    if (count > room)
        screen_omitted(screen, "  getting ready: ", count - room);
}

static void print_changes(const struct cli_screen *screen, const Rg__GroupStatus *group)
{
    const char *silent_note = "";
    if (group->state == RG__GROUP_STATUS__STATE__WAITING)
        silent_note = " (too few members would be left without them)";
    if (group->state == RG__GROUP_STATUS__STATE__WAITING && status_has_buddies(group))
        silent_note = " (some state would be lost without them)";
    if (group->awaits_newcomers && group->settings)
        screen_line(screen, "  waiting for: newcomers, for up to %s, since too few members are left",
                    duration_format(group->settings->newcomer_timeout_ms).text);
    placement_print_ids(screen, group, "silent", group->silent, group->n_silent, silent_note);
    placement_print_ids(screen, group, "leaving", group->leaving, group->n_leaving, "");
    placement_print_ids(screen, group, "catching up", group->catching_up, group->n_catching_up, "");
}

static void print_missing_founders(const struct cli_screen *screen, const Rg__GroupStatus *group)
{
    size_t founders = founders_of(group);
    if (founders > MEMBERS_MAX)
        return;
    size_t count = 0;
    size_t arrived = 0; /* while a group forms, its members are listed by id */
    uint32_t *ids = allocated(calloc(founders + 1, sizeof *ids));
    for (uint32_t id = 0; id < founders; id++) {
        if (arrived < group->n_members && group->members[arrived]->id == id)
            arrived++;
        else
            ids[count++] = id;
    }
    char *ranges = fold_ids(ids, count, screen->all);
    screen_line(screen, "  waiting for: %s", ranges);
    free(ranges);
    free(ids);
}

static void print_size(const struct cli_screen *screen, const Rg__GroupStatus *group)
{
    const Rg__Settings *settings = group->settings;
    size_t founders = founders_of(group);
    fprintf(screen->out, "  members: %zu", group->n_members);
    if (group->n_members <= founders)
        fprintf(screen->out, " of %zu", founders);
    if (settings)
        fprintf(screen->out, ", at least %" PRIu32 " needed", settings->min_size);
    if (settings && settings_max_size(settings) != founders)
        fprintf(screen->out, ", at most %" PRIu32, settings_max_size(settings));
    if (settings && settings_unit(settings) > 1)
        fprintf(screen->out, ", in units of %" PRIu32, settings_unit(settings));
    fputc('\n', screen->out);
}

static void print_split(const struct cli_screen *screen, const Rg__Split *split)
{
    struct fixed_text size = NO_TEXT;
    if (split->size > 0)
        size = text_format(", size %" PRIu32, split->size);
    char *removed = fold_ids(split->removed, split->n_removed, screen->all);
    screen_line(screen, "  split: %s, stride %" PRIu32 "%s%s%s", split->name, split->stride, size.text,
                *removed ? ", without " : "", removed);
    free(removed);
}

static void print_departures(const struct cli_screen *screen, const Rg__GroupStatus *group, int64_t now_us)
{
    size_t count = group->n_departures;
    size_t first = count - screen_limit(screen, count, DEPARTURES_SHOWN_MAX);
    if (count > 0)
        screen_line(screen, "  gone:%s", first > 0 ? " (the latest; 'regroup events' has more)" : "");
    for (size_t i = first; i < count; i++)
        screen_line(screen, "    %s, %s", describe_age(group->departures[i]->time_us, now_us).text,
                    describe_event(group->departures[i]).text);
}

static void print_paragraph(const struct cli_screen *screen, const Rg__GroupStatus *group, int64_t now_us)
{
    print_name_and_state(screen, group);
    fputc('\n', screen->out);
    if (group->stall)
        print_stall(screen, group->stall);
    print_changes(screen, group);
    buddies_print_last_copies(screen, group);
    print_reservations(screen, group);
    print_busy(screen, group);
    print_stragglers(screen, group);
    struct fixed_text age = describe_age(group->view_time_us, now_us);
    if (group->state == RG__GROUP_STATUS__STATE__FORMING) {
        print_missing_founders(screen, group);
        screen_line(screen, "  first arrival: %s", age.text);
    } else {
        screen_line(screen, "  epoch: %" PRIu32 ", began %s", group->epoch, age.text);
        screen_line(screen, "  step: %" PRIu64, group->step);
    }
    print_size(screen, group);
    placement_print_members(screen, group);
    buddies_print_pairs(screen, group);
    placement_print_spares(screen, group);
    for (size_t i = 0; i < group->n_splits; i++)
        print_split(screen, group->splits[i]);
    print_departures(screen, group, now_us);
    if (group->recovery)
        screen_line(screen, "  last recovery: %s, with a new communicator after %s",
                    describe_age(group->recovery->time_us, now_us).text,
                    describe_timing(group->recovery->timing).text);
}

static void print_briefly(const struct cli_screen *screen, const Rg__GroupStatus *group)
{
    print_name_and_state(screen, group);
    if (group->stall)
        fprintf(screen->out, ", stalled for %s", describe_duration(group->stall->waited_ms).text);
    if (group->n_silent > 0)
        fprintf(screen->out, ", %zu silent", group->n_silent);
    screen_line(screen, ", %s, step %" PRIu64, describe_member_count(group->n_members).text, group->step);
}

static size_t count_paragraphs(const struct cli_screen *screen, Rg__GroupStatus *const *groups, size_t count)
{
    if (screen_limit(screen, count, PARAGRAPHS_MAX) == count)
        return count;
    size_t troubled = 0;
    while (troubled < TROUBLED_PARAGRAPHS_MAX && concern_of(groups[troubled]) != CONCERN_NONE)
        troubled++;
    return troubled;
}

void status_text_print(const struct cli_screen *screen, const Rg__Status *status, int64_t now_us)
{
    size_t count = status->n_groups;
    Rg__GroupStatus **groups = sorted_copy(status->groups, count, sizeof(Rg__GroupStatus *), by_concern);
    size_t paragraphs = count_paragraphs(screen, groups, count);
    size_t shown = screen_limit(screen, count, paragraphs + BRIEF_LINES_MAX);
    for (size_t i = 0; i < shown; i++) {
        if (i > 0 && i <= paragraphs)
            fputc('\n', screen->out);
        if (i < paragraphs)
            print_paragraph(screen, groups[i], now_us);
        else
            print_briefly(screen, groups[i]);
    }
    screen_omitted(screen, "groups: ", count - shown);
    free(groups);
}
