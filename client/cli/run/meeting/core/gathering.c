/* Judges the guests, gives out the ranks, and decides when to start or to give up. */
#include "client/cli/run/meeting/core/gathering.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "client/cli/clock.h"
#include "client/cli/errors.h"
#include "proto/text.h"
#include "proto/transitions.h"

enum { NAMES_SHOWN_MAX = 4, RANKS_TEXT_BYTES = 64 };

static const state_set gathering_transitions[] = {
    /* All have come, or the last call is over; or the time has run out; or the job runs already. */
    [GATHERING_OPEN] = TO(GATHERING_ROLL_CALL) | TO(GATHERING_FAILED) | TO(GATHERING_STARTED),
    /* All have answered; or a task has come or gone; or the time has run out. */
    [GATHERING_ROLL_CALL] = TO(GATHERING_STARTED) | TO(GATHERING_OPEN) | TO(GATHERING_FAILED),
    [GATHERING_STARTED] = FINAL_STATE,
    [GATHERING_FAILED] = FINAL_STATE,
};

static void set_state(struct gathering *gathering, enum gathering_state state)
{
    assert(TRANSITION_IS_ALLOWED(gathering_transitions, gathering->state, state));
    gathering->state = state;
}

static void cancel_roll_call(struct gathering *gathering)
{
    if (gathering->state == GATHERING_ROLL_CALL)
        set_state(gathering, GATHERING_OPEN);
}

void gathering_free(struct gathering *gathering)
{
    free(gathering->tasks);
}

static const char *name_of(const Meeting__Hello *hello)
{
    return *hello->name ? hello->name : hello->address;
}

static struct gathering_verdict refuse(Meeting__Refusal__Kind kind, struct fixed_text reason)
{
    return (struct gathering_verdict){.is_refused = true, .kind = kind, .reason = reason};
}

static struct fixed_text describe_term(const Meeting__Term *term)
{
    if (!*term->value)
        return text_format("no %s", term->option);
    return text_format("%s %.300s", term->option, term->value);
}

/* Empty if there is none. */
static struct fixed_text describe_difference(const Meeting__Hello *host, const Meeting__Hello *guest)
{
    if (guest->version != host->version || guest->n_terms != host->n_terms)
        return text_format("it has another version of regroup than the meeting's host");
    for (size_t i = 0; i < host->n_terms; i++)
        if (strcmp(guest->terms[i]->value, host->terms[i]->value) != 0)
            return text_format("it has %s, and the meeting's host has %s",
                               describe_term(guest->terms[i]).text, describe_term(host->terms[i]).text);
    return NO_TEXT;
}

static bool is_well_formed(const struct gathering *gathering, const Meeting__Hello *hello)
{
    bool has_valid_rank = !hello->rank_is_binding || (hello->has_rank && hello->rank < gathering->tasks_max);
    bool has_valid_name = !*hello->name || hostlist_name_is_valid(hello->name);
    return has_valid_rank && has_valid_name && hello->store_port > 0 && hello->store_port <= UINT16_MAX;
}

static struct gathering_task *find_rival(const struct gathering *gathering, const Meeting__Hello *hello)
{
    for (uint32_t i = 0; hello->rank_is_binding && i < gathering->count; i++)
        if (gathering->tasks[i]->hello->rank_is_binding && gathering->tasks[i]->hello->rank == hello->rank)
            return gathering->tasks[i];
    return NULL;
}

struct gathering_verdict gathering_judge(const struct gathering *gathering, const Meeting__Hello *hello)
{
    assert(gathering->count > 0);
    bool has_started = gathering->state == GATHERING_STARTED;
    struct fixed_text difference = describe_difference(gathering->tasks[0]->hello, hello);
    if (*difference.text && has_started)
        return refuse(MEETING__REFUSAL__KIND__OTHER_JOB,
                      text_format("another job runs there, so choose another port (%s)", difference.text));
    if (*difference.text)
        return refuse(MEETING__REFUSAL__KIND__FINAL, difference);
    if (!is_well_formed(gathering, hello))
        return refuse(MEETING__REFUSAL__KIND__FINAL, text_format("its first message is malformed"));
    if (!hostlist_name_is_valid(hello->address))
        return refuse(
            MEETING__REFUSAL__KIND__FINAL,
            text_format("the others cannot use its address '%.200s'; give --local-addr", hello->address));
    if (hello->is_witness)
        return (struct gathering_verdict){0};
    if (has_started)
        return refuse(MEETING__REFUSAL__KIND__LATE,
                      text_format("the job has started already, and takes back only nodes that it has lost"));

    /* The later of two wins, since the earlier may be a task that died with its machine. */
    struct gathering_task *rival = find_rival(gathering, hello);
    if (rival == gathering->tasks[0])
        return refuse(
            MEETING__REFUSAL__KIND__FINAL,
            text_format("it has --node-rank %" PRIu32 ", and so has the meeting's host", hello->rank));
    return (struct gathering_verdict){.displaced = rival};
}

/* Whether those present are only some of an earlier job's tasks, which the rest may have finished. One that
 * has seen the end or is new shows a new launch, and so do all of them together. */
static bool has_only_lost_tasks(const struct gathering *gathering)
{
    uint32_t earlier_size = 0;
    for (uint32_t i = 0; i < gathering->count; i++) {
        if (gathering->tasks[i]->hello->lost_from == 0)
            return false;
        earlier_size = MAX(earlier_size, gathering->tasks[i]->hello->lost_from);
    }
    return gathering->count < MIN(earlier_size, gathering->tasks_max);
}

static bool could_start(const struct gathering *gathering)
{
    return gathering->count >= gathering->tasks_min && !has_only_lost_tasks(gathering);
}

void gathering_add(struct gathering *gathering, struct gathering_task *task, int64_t now_ms)
{
    cancel_roll_call(gathering);
    assert(gathering->state == GATHERING_OPEN);
    if (!could_start(gathering))
        gathering->enough_since_ms = now_ms;
    gathering->tasks =
        allocated(reallocarray(gathering->tasks, gathering->count + 1, sizeof(struct gathering_task *)));
    gathering->tasks[gathering->count++] = task;
    task->rank = NO_RANK;
    task->unanswered = 0;
    if (gathering->count == 1)
        gathering->opened_ms = now_ms;
}

void gathering_remove(struct gathering *gathering, const struct gathering_task *task)
{
    cancel_roll_call(gathering);
    uint32_t kept = 1; /* the host stays */
    for (uint32_t i = 1; i < gathering->count; i++)
        if (gathering->tasks[i] != task)
            gathering->tasks[kept++] = gathering->tasks[i];
    assert(kept + 1 == gathering->count);
    gathering->count = kept;
}

void gathering_add_witness(struct gathering *gathering, const Meeting__Hello *hello, int64_t now_ms)
{
    cancel_roll_call(gathering);
    if (gathering->witnesses++ == 0)
        gathering->witnessed_since_ms = now_ms;
    gathering->witness = text_format("%s", name_of(hello));
    /* If that job now ends, the host may have been just too late for it, and must not do it again alone. */
    if (gathering->state == GATHERING_OPEN && gathering->tasks_min == 1) {
        gathering->tasks_min = 2;
        gathering->enough_since_ms = now_ms;
    }
}

void gathering_remove_witness(struct gathering *gathering)
{
    assert(gathering->witnesses > 0);
    gathering->witnesses--;
}

void gathering_resume(struct gathering *gathering)
{
    assert(gathering->state == GATHERING_OPEN);
    set_state(gathering, GATHERING_STARTED);
}

bool gathering_has_enough(const struct gathering *gathering)
{
    return could_start(gathering) && gathering->witnesses == 0;
}

uint32_t gathering_size(const struct gathering *gathering)
{
    return MIN(gathering->count, gathering->tasks_max);
}

static int by_name(const void *left, const void *right)
{
    const Meeting__Hello *one = (*(struct gathering_task *const *)left)->hello;
    const Meeting__Hello *other = (*(struct gathering_task *const *)right)->hello;
    int order = strverscmp(one->name, other->name);
    return order != 0 ? order : strverscmp(one->address, other->address);
}

/* Gives a task the place that it asks for, if that is free. */
static void place_by_request(struct gathering_task *task, struct gathering_task **places,
                             uint32_t place_count)
{
    const Meeting__Hello *hello = task->hello;
    if (task->rank == NO_RANK && hello->has_rank && hello->rank < place_count && !places[hello->rank]) {
        places[hello->rank] = task;
        task->rank = hello->rank;
    }
}

/* Those that ask for a place come first. The host and then the rest, by name, take the free ones, so that the
 * order does not depend on who was quicker. The ranks are the places without the gaps. */
static void assign_ranks(struct gathering *gathering)
{
    uint32_t size = gathering_size(gathering);
    struct gathering_task **order = allocated(calloc(size, sizeof(struct gathering_task *)));
    struct gathering_task **places = allocated(calloc(gathering->tasks_max, sizeof(struct gathering_task *)));
    for (uint32_t i = 0; i < gathering->count; i++)
        gathering->tasks[i]->rank = NO_RANK;
    memcpy(order, gathering->tasks, size * sizeof(struct gathering_task *));
    qsort(order + 1, size - 1, sizeof(struct gathering_task *), by_name);

    for (uint32_t i = 0; i < size; i++)
        if (order[i]->hello->rank_is_binding)
            place_by_request(order[i], places, gathering->tasks_max);
    for (uint32_t i = 0; i < size; i++)
        place_by_request(order[i], places, gathering->tasks_max);
    for (uint32_t i = 0, place = 0; i < size; i++) {
        if (order[i]->rank != NO_RANK)
            continue;
        while (places[place])
            place++;
        places[place] = order[i];
    }

    uint32_t rank = 0;
    for (uint32_t place = 0; place < gathering->tasks_max; place++)
        if (places[place])
            places[place]->rank = rank++;
    assert(rank == size);
    free(order);
    free(places);
}

static int64_t roll_call_due_ms(const struct gathering *gathering)
{
    if (!gathering_has_enough(gathering))
        return NEVER;
    if (gathering->count >= gathering->tasks_max)
        return 0;
    int64_t due_ms = earlier(gathering->enough_since_ms + gathering->last_call_ms, gathering->deadline_ms);
    return MAX(due_ms, gathering->opened_ms + WITNESS_TIME_MS);
}

static int64_t give_up_ms(const struct gathering *gathering)
{
    if (gathering->witnesses > 0)
        return earlier(gathering->witnessed_since_ms + EARLIER_JOB_MS, gathering->deadline_ms);
    return gathering->deadline_ms + (gathering_has_enough(gathering) ? OVERTIME_MS : 0);
}

static bool all_have_answered(const struct gathering *gathering)
{
    for (uint32_t i = 0; i < gathering_size(gathering); i++)
        if (gathering->tasks[i]->unanswered > 0)
            return false;
    return true;
}

enum gathering_action gathering_review(struct gathering *gathering, int64_t now_ms)
{
    if (gathering->state == GATHERING_STARTED || gathering->state == GATHERING_FAILED)
        return GATHERING_WAIT;
    if (gathering->state == GATHERING_ROLL_CALL && all_have_answered(gathering)) {
        set_state(gathering, GATHERING_STARTED);
        return GATHERING_START;
    }
    if (now_ms >= give_up_ms(gathering)) {
        set_state(gathering, GATHERING_FAILED);
        return GATHERING_GIVE_UP;
    }
    if (gathering->state == GATHERING_ROLL_CALL || now_ms < roll_call_due_ms(gathering))
        return GATHERING_WAIT;
    assign_ranks(gathering);
    for (uint32_t i = 1; i < gathering_size(gathering); i++)
        gathering->tasks[i]->unanswered++;
    set_state(gathering, GATHERING_ROLL_CALL);
    return GATHERING_CALL_ROLL;
}

int64_t gathering_review_ms(const struct gathering *gathering)
{
    if (gathering->state == GATHERING_OPEN)
        return earlier(roll_call_due_ms(gathering), give_up_ms(gathering));
    if (gathering->state == GATHERING_ROLL_CALL)
        return all_have_answered(gathering) ? 0 : give_up_ms(gathering);
    return NEVER;
}

static struct fixed_text describe_present(const struct gathering *gathering)
{
    struct fixed_text names = NO_TEXT;
    for (uint32_t i = 0; i < gathering_size(gathering) && i < NAMES_SHOWN_MAX; i++)
        text_add_to_list(&names, name_of(gathering->tasks[i]->hello));
    if (gathering_size(gathering) > NAMES_SHOWN_MAX)
        text_add_to_list(&names, "...");
    return names;
}

/* Empty unless every task says which it is. */
static struct fixed_text describe_missing_ranks(const struct gathering *gathering)
{
    for (uint32_t i = 0; i < gathering->count; i++)
        if (!gathering->tasks[i]->hello->rank_is_binding)
            return NO_TEXT;
    assert(gathering->tasks_max > 0);
    bool *is_present = allocated(calloc(gathering->tasks_max, sizeof *is_present));
    uint32_t *missing = allocated(calloc(gathering->tasks_max, sizeof *missing));
    for (uint32_t i = 0; i < gathering->count; i++)
        is_present[gathering->tasks[i]->hello->rank] = true;
    size_t count = 0;
    for (uint32_t rank = 0; rank < gathering->tasks_max; rank++)
        if (!is_present[rank])
            missing[count++] = rank;
    char ranges[RANKS_TEXT_BYTES];
    ranges_format(missing, count, ranges, sizeof ranges);
    free(is_present);
    free(missing);
    return count > 0 ? text_format(", but not --node-rank %s", ranges) : NO_TEXT;
}

struct fixed_text gathering_describe(const struct gathering *gathering)
{
    if (gathering->witnesses > 0)
        return text_format("the job has started already: it still runs on %s", gathering->witness.text);
    struct fixed_text text =
        text_format("%" PRIu32 " of %" PRIu32 " nodes %s come (%s)%s", gathering_size(gathering),
                    gathering->tasks_max, gathering->count == 1 ? "has" : "have",
                    describe_present(gathering).text, describe_missing_ranks(gathering).text);
    if (gathering->count >= gathering->tasks_max)
        return text_format("%s, and some do not answer", text.text);
    if (gathering_has_enough(gathering))
        return text_format("%s, which is enough; the last call lasts %s", text.text,
                           duration_format(gathering->last_call_ms).text);
    if (gathering->count >= gathering->tasks_min)
        return text_format("%s, but only such as were lost in this job, which may be over", text.text);
    if (gathering->tasks_min < gathering->tasks_max)
        return text_format("%s, and it takes %" PRIu32, text.text, gathering->tasks_min);
    return text;
}
