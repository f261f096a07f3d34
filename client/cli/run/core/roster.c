/* Keeps the roster up to date with the tasks' notes. */
#include "client/cli/run/core/roster.h"

#include <assert.h>
#include <stdlib.h>

#include "client/cli/errors.h"
#include "proto/transitions.h"

/* Notes are repeated, so one that would lead back is passed over. A verdict can empty any seat, and
 * each start has a fresh record for the others. So has a task that comes back. */
static const state_set seat_transitions[] = {
    [SEAT_SILENT] = TO(SEAT_STOPPING) | TO(SEAT_ENDED) | TO(SEAT_SIGNALLED) | TO(SEAT_EMPTY),
    [SEAT_STOPPING] = TO(SEAT_ENDED) | TO(SEAT_SIGNALLED) | TO(SEAT_EMPTY),
    [SEAT_ENDED] = TO(SEAT_SIGNALLED) | TO(SEAT_EMPTY),
    [SEAT_SIGNALLED] = TO(SEAT_EMPTY),
    [SEAT_EMPTY] = FINAL_STATE,
};

static void advance_seat(struct roster_seat *seat, enum seat_state state)
{
    if (state <= seat->state)
        return;
    assert(TRANSITION_IS_ALLOWED(seat_transitions, seat->state, state));
    seat->state = state;
}

uint32_t roster_seat_of(const struct task_map *map, struct task_id task)
{
    if (!task_map_is_multi_task(map))
        return 0;
    uint32_t seat = task.local;
    for (uint32_t host = 0; host < task.host; host++)
        seat += map->host_tasks[host];
    return seat;
}

struct task_id roster_task_of(const struct task_map *map, uint32_t seat)
{
    assert(seat < map->tasks && task_map_is_multi_task(map));
    struct task_id task = {.local = seat};
    while (task.local >= map->host_tasks[task.host])
        task.local -= map->host_tasks[task.host++];
    return task;
}

void roster_init(struct task_roster *roster, const struct task_map *map)
{
    *roster = (struct task_roster){
        .seats = allocated(calloc(map->tasks, sizeof *roster->seats)),
        .seat_count = map->tasks,
        .own_seat = roster_seat_of(map, map->own),
    };
}

void roster_free(struct task_roster *roster)
{
    free(roster->seats);
}

void roster_start_again(struct task_roster *roster)
{
    assert(roster->verdict == VERDICT_RESTART);
    *roster = (struct task_roster){.seats = roster->seats,
                                   .seat_count = roster->seat_count,
                                   .own_seat = roster->own_seat,
                                   .returns = roster->returns};
    for (uint32_t i = 0; i < roster->seat_count; i++)
        if (roster->seats[i].state != SEAT_EMPTY)
            roster->seats[i] = (struct roster_seat){.state = SEAT_SILENT};
}

enum seat_state roster_state_after(Rg__TaskNote__Kind kind)
{
    switch (kind) {
    case RG__TASK_NOTE__KIND__STOPPING:
        return SEAT_STOPPING;
    case RG__TASK_NOTE__KIND__FAILED:
    case RG__TASK_NOTE__KIND__SUCCEEDED:
    case RG__TASK_NOTE__KIND__REFUSED:
    case RG__TASK_NOTE__KIND__RESTRICTED:
        return SEAT_ENDED;
    case RG__TASK_NOTE__KIND__SIGNALLED:
        return SEAT_SIGNALLED;
    default:
        return SEAT_SILENT;
    }
}

bool roster_is_present(const struct task_roster *roster, uint32_t seat)
{
    return roster->seats[seat].state < SEAT_SIGNALLED;
}

bool roster_leaves_out_own_task(const struct task_roster *roster)
{
    return roster->seats[roster->own_seat].state == SEAT_EMPTY;
}

static void keep_first(struct fixed_text *kept, const char *text)
{
    if (!*kept->text)
        *kept = text_format("%s", *text ? text : "a task has failed");
}

static void note_verdict(struct task_roster *roster, const Rg__TaskNote *note, enum start_verdict verdict)
{
    roster->verdict = verdict;
    roster->verdict_text = text_format("%s", note->text);
    roster->verdict_count = note->count;
    for (size_t i = 0; i < note->n_lost_tasks; i++)
        if (note->lost_tasks[i] < roster->seat_count)
            advance_seat(&roster->seats[note->lost_tasks[i]], SEAT_EMPTY);
    /* A restart never counts on a task whose processes may still run. */
    if (verdict == VERDICT_RESTART && roster->seats[roster->own_seat].state != SEAT_ENDED)
        advance_seat(&roster->seats[roster->own_seat], SEAT_EMPTY);
}

static bool is_current(const struct task_roster *roster, const Rg__TaskNote *note, uint32_t start)
{
    if (note->task >= roster->seat_count || roster->seats[note->task].state == SEAT_EMPTY ||
        roster->verdict != VERDICT_OPEN)
        return false;
    /* A task may get its signal just after the verdict, and never read that. */
    if (note->kind == RG__TASK_NOTE__KIND__SIGNALLED)
        return note->start <= start && roster_is_present(roster, note->task);
    /* A verdict out of the blue is the last word of an earlier job of this name. */
    bool is_verdict =
        note->kind == RG__TASK_NOTE__KIND__RESTART || note->kind == RG__TASK_NOTE__KIND__GIVE_UP;
    if (is_verdict && roster->seats[note->task].state == SEAT_SILENT &&
        roster->seats[roster->own_seat].state == SEAT_SILENT)
        return false;
    return note->start == start;
}

bool roster_note(struct task_roster *roster, const Rg__TaskNote *note, uint32_t start)
{
    if (!is_current(roster, note, start))
        return false;
    struct roster_seat *seat = &roster->seats[note->task];
    advance_seat(seat, roster_state_after(note->kind));
    switch (note->kind) {
    case RG__TASK_NOTE__KIND__REFUSED:
        keep_first(&roster->refusal, note->text);
        keep_first(&roster->failure, note->text);
        break;
    case RG__TASK_NOTE__KIND__RESTRICTED:
        seat->is_restricted = true;
        keep_first(&roster->restriction, note->text);
        keep_first(&roster->failure, note->text);
        break;
    case RG__TASK_NOTE__KIND__STOPPING:
    case RG__TASK_NOTE__KIND__FAILED:
        keep_first(&roster->failure, note->text);
        break;
    case RG__TASK_NOTE__KIND__SUCCEEDED:
        roster->any_succeeded = true;
        break;
    case RG__TASK_NOTE__KIND__SIGNALLED:
        roster->any_signalled = true;
        keep_first(&roster->signal, note->text);
        break;
    case RG__TASK_NOTE__KIND__EVICTED:
        roster->evicted += !seat->is_evicted;
        seat->is_evicted = true;
        break;
    case RG__TASK_NOTE__KIND__SUPPLY:
        seat->supply_epoch = note->epoch;
        seat->supply = note->count;
        if (note->epoch > roster->supply_epoch)
            roster->supply_epoch = note->epoch;
        break;
    case RG__TASK_NOTE__KIND__RESTART:
        note_verdict(roster, note, VERDICT_RESTART);
        break;
    case RG__TASK_NOTE__KIND__GIVE_UP:
        note_verdict(roster, note, VERDICT_GIVE_UP);
        break;
    default:
        break;
    }
    return true;
}

void roster_note_return(struct task_roster *roster, uint32_t seat)
{
    assert(seat < roster->seat_count && seat != roster->own_seat);
    roster->evicted -= roster->seats[seat].is_evicted;
    roster->seats[seat] = (struct roster_seat){.state = SEAT_SILENT};
    roster->returns++;
}

void roster_take_empty_seats(struct task_roster *roster, const Rg__TaskNote *welcome)
{
    for (size_t i = 0; i < welcome->n_lost_tasks; i++)
        if (welcome->lost_tasks[i] < roster->seat_count && welcome->lost_tasks[i] != roster->own_seat)
            advance_seat(&roster->seats[welcome->lost_tasks[i]], SEAT_EMPTY);
}

void roster_leave(struct task_roster *roster)
{
    advance_seat(&roster->seats[roster->own_seat], SEAT_EMPTY);
    roster->verdict = VERDICT_GIVE_UP;
}

void roster_note_recovery(struct task_roster *roster)
{
    roster->signal = NO_TEXT;
    for (uint32_t seat = 0; seat < roster->seat_count; seat++)
        roster->seats[seat].is_evicted = false;
    roster->evicted = 0;
}
