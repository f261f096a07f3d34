#include "daemon/core/coordinator/detection/stall.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "daemon/core/base.h"
#include "proto/envelope.h"
#include "proto/text.h"

enum { PHRASE_BYTES_MAX = 128 };

static bool waits_for_others(const Rg__Position *position)
{
    return position->doing >= RG__POSITION__DOING__COLLECTIVE;
}

static bool is_behind(const Rg__Position *one, const Rg__Position *other)
{
    if (one->round != other->round)
        return one->round < other->round;
    if (one->doing == RG__POSITION__DOING__VOTE)
        return false;
    return other->doing == RG__POSITION__DOING__VOTE || one->collectives < other->collectives;
}

static uint64_t still_ms(const struct stall *stall, size_t rank)
{
    return MIN(stall->positions[rank]->still_ms, stall->unexcused_ms);
}

void stall_survey(struct stall *stall)
{
    stall->quiet_ms = UINT64_MAX;
    for (size_t rank = 0; rank < stall->view->n_members; rank++) {
        const Rg__Position *position = stall->positions[rank];
        if (stall->reports->members[rank].rule)
            continue;
        if (!position || *position->busy) {
            stall->is_excused = true;
            continue;
        }
        uint64_t ms = still_ms(stall, rank);
        stall->quiet_ms = MIN(stall->quiet_ms, ms);
        bool awaits_its_state = stall->view->members[rank]->lacks_state && !stall->reports->synced;
        if (!waits_for_others(position) || awaits_its_state)
            continue;
        stall->waiting_count++;
        stall->waited_ms = MAX(stall->waited_ms, ms);
        if (!stall->front || is_behind(stall->front, position))
            stall->front = position;
    }
}

static bool is_awaited(const struct stall *stall, size_t rank)
{
    const Rg__Position *position = stall->positions[rank];
    if (!stall->front || !position || stall->reports->members[rank].rule)
        return false;
    return !waits_for_others(position) && is_behind(position, stall->front);
}

/* "has not entered collective 2 of step 812; process state D" */
static void describe_lag(const struct stall *stall, size_t rank, char lag[PHRASE_BYTES_MAX])
{
    const Rg__Position *position = stall->positions[rank];
    int used;
    if (position->doing == RG__POSITION__DOING__BETWEEN_STEPS)
        used = snprintf(lag, PHRASE_BYTES_MAX, "has not begun");
    else if (position->round == stall->front->round && position->collectives < stall->front->collectives)
        used = snprintf(lag, PHRASE_BYTES_MAX, "has not entered collective %" PRIu32 " of",
                        position->collectives + 1);
    else
        used = snprintf(lag, PHRASE_BYTES_MAX, "has not committed");
    snprintf(lag + used, PHRASE_BYTES_MAX - used, " step %" PRIu64 "%s%.1s", position->step,
             *position->process_state ? "; process state " : "", position->process_state);
}

static void describe_front(const Rg__Position *front, char *out, size_t size)
{
    char where[32] = "the vote";
    if (front->doing == RG__POSITION__DOING__COLLECTIVE)
        snprintf(where, sizeof where, "collective %" PRIu32, front->collectives);
    snprintf(out, size, ", the furthest in %s of step %" PRIu64 ", and the evidence names nobody", where,
             front->step);
}

/* first_rank is that of the member with ids[0]. */
static void describe_awaited(const struct stall *stall, const uint32_t *ids, size_t count, size_t first_rank,
                             char *out, size_t size)
{
    const char *node = stall->view->members[first_rank]->node;
    char lag[PHRASE_BYTES_MAX];
    describe_lag(stall, first_rank, lag);
    if (count == 1) {
        snprintf(out, size, " for member %" PRIu32 " on %s, which %s", ids[0], node, lag);
        return;
    }
    char ranges[PHRASE_BYTES_MAX];
    ranges_format(ids, count, ranges, sizeof ranges);
    snprintf(out, size, " for members %s; member %" PRIu32 " on %s %s", ranges, ids[0], node, lag);
}

bool stall_is_in_the_network(const struct stall *stall)
{
    bool one_is_in_a_collective = false;
    for (size_t rank = 0; rank < stall->view->n_members; rank++) {
        if (is_awaited(stall, rank))
            return false;
        const Rg__Position *position = stall->positions[rank];
        if (position && position->doing == RG__POSITION__DOING__COLLECTIVE)
            one_is_in_a_collective = true;
    }
    return !stall->is_excused && stall->front && one_is_in_a_collective;
}

size_t stall_describe(const struct stall *stall, uint32_t *ids, char summary[TEXT_BYTES_MAX])
{
    assert(stall->front);
    uint32_t *own_ids = NULL;
    if (!ids) {
        own_ids = allocate(stall->view->n_members, sizeof *own_ids);
        ids = own_ids;
    }
    size_t count = 0;
    size_t first_rank = 0;
    for (size_t rank = 0; rank < stall->view->n_members; rank++) {
        if (!is_awaited(stall, rank))
            continue;
        if (count == 0)
            first_rank = rank;
        ids[count++] = stall->view->members[rank]->id;
    }

    int used = snprintf(summary, TEXT_BYTES_MAX, "%" PRIu32 " %s", stall->waiting_count,
                        stall->waiting_count == 1 ? "member waits" : "members wait");
    if (count == 0)
        describe_front(stall->front, summary + used, TEXT_BYTES_MAX - used);
    else
        describe_awaited(stall, ids, count, first_rank, summary + used, TEXT_BYTES_MAX - used);
    free(own_ids);
    return count;
}

static void accuse_as_hung(const struct stall *stall, size_t rank, struct view_reports *reports)
{
    uint32_t timeout_ms = stall->view->settings->stall_timeout_ms;
    char lag[PHRASE_BYTES_MAX], evidence[TEXT_BYTES_MAX];
    describe_lag(stall, rank, lag);
    snprintf(evidence, sizeof evidence, "%" PRIu32 " member%s waited for it past stall_timeout %s, and it %s",
             stall->waiting_count, stall->waiting_count == 1 ? "" : "s", duration_format(timeout_ms).text,
             lag);
    view_reports_accuse(reports, rank, RG__RULE__RULE_HUNG, evidence, LIMIT("stall_timeout", timeout_ms));
}

static void ask_for_rebuild(const struct stall *stall, struct view_reports *reports)
{
    char summary[TEXT_BYTES_MAX], detail[TEXT_BYTES_MAX];
    stall_describe(stall, NULL, summary);
    snprintf(detail, sizeof detail, "past stall_timeout %s, %.450s",
             duration_format(stall->view->settings->stall_timeout_ms).text, summary);
    view_reports_note_trouble(reports, RG__TROUBLE__TROUBLE_STALL, detail);
}

bool stall_finds_hung(const struct stall *stall, size_t rank)
{
    return is_awaited(stall, rank) && still_ms(stall, rank) >= stall->view->settings->stall_timeout_ms;
}

bool stall_judge(const struct stall *stall, struct view_reports *reports)
{
    uint64_t timeout_ms = stall->view->settings->stall_timeout_ms;
    if (stall->is_excused || !stall->front || stall->waited_ms < timeout_ms)
        return false;
    size_t awaited_count = 0;
    size_t hung_count = 0;
    for (size_t rank = 0; rank < stall->view->n_members; rank++) {
        if (is_awaited(stall, rank))
            awaited_count++;
        if (stall_finds_hung(stall, rank))
            hung_count++;
    }

    /* A member that moved lately may yet end the wait, or prove to be hung too. It gets one more timeout. */
    bool all_awaited_are_hung = hung_count > 0 && hung_count == awaited_count;
    bool nobody_moves = stall->quiet_ms >= timeout_ms;
    if (!all_awaited_are_hung && !nobody_moves && stall->waited_ms < 2 * timeout_ms)
        return false;

    /* Promise 5: without evidence against a member, all that can be tried is a new communicator. */
    if (hung_count == 0)
        ask_for_rebuild(stall, reports);
    for (size_t rank = 0; rank < stall->view->n_members; rank++)
        if (stall_finds_hung(stall, rank))
            accuse_as_hung(stall, rank, reports);
    return true;
}
