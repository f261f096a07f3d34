/* One round, from its begin through the vote to its outcome.
 *
 * A vote first prepares the round in the page, and the daemon's release then lets the member commit it there.
 * The page refuses both moves once it is fenced (rule 4). A round that could not be prepared has failed. One
 * that is prepared and then fenced is decided by the next view (rule 2). */
#include <inttypes.h>

#include "client/core/internal.h"

static const state_set round_transitions[] = {
    /* A begin. */
    [ROUND_CLOSED] = TO(ROUND_OPEN),
    /* A vote; a local commit, or any commit that fails at once; a leave, or a begin after a failure. */
    [ROUND_OPEN] = TO(ROUND_VOTING) | TO(ROUND_DECIDED) | TO(ROUND_CLOSED),
    /* A release, a view or the member's exit; a leave. */
    [ROUND_VOTING] = TO(ROUND_DECIDED) | TO(ROUND_CLOSED),
    /* The application takes the outcome, or leaves. */
    [ROUND_DECIDED] = TO(ROUND_CLOSED),
};

static void move_round(struct member *member, enum round_stage stage)
{
    assert(TRANSITION_IS_ALLOWED(round_transitions, member->round.stage, stage));
    member->round.stage = stage;
}

static const struct call_outcome success = {.result = REGROUP_OK, .reason = ""};
static const struct call_outcome fenced = {.result = REGROUP_INTERRUPTED,
                                           .reason = "the group is recovering from a failure"};

static bool has_failed(const struct member *member)
{
    return member->round.outcome.result != REGROUP_OK;
}

/* Whether the round has committed, and the application has yet to hear of it. */
static bool has_committed(const struct member *member)
{
    return member->round.stage == ROUND_DECIDED && !has_failed(member);
}

/* All that this member has committed, whether or not the application has heard. */
static struct round_count own_count(const struct member *member)
{
    if (has_committed(member))
        return member->round.goal;
    return member->history.committed;
}

/* Rule 7: a sync starts from the view's round for everyone, whatever each one holds. */
static struct round_count count_in_page(const struct member *member)
{
    if (member->history.owes_sync)
        return ROUND_COUNT_OF(member->view.current);
    return own_count(member);
}

uint64_t member_rounds(const struct member *member)
{
    return count_in_page(member).rounds;
}

bool member_round_is_current(const struct member *member)
{
    return member->round.stage != ROUND_CLOSED && member_is_in_epoch(member, member->round.epoch);
}

static void decide(struct member *member, struct call_outcome outcome)
{
    outcome_keep(&member->round.outcome, outcome);
    move_round(member, ROUND_DECIDED);
}

void member_round_init(struct member *member, uint64_t start_step)
{
    member->history.committed.rounds = start_step;
}

/* The begin. */

struct call_outcome member_readiness(const struct member *member)
{
    if (member_is_out(member))
        return member_final(member);
    bool has_communicator = member->build.stage == MEMBER_BUILD_DONE && !member->build.trouble;
    bool view_is_ending =
        member->exit_stage == MEMBER_RESIGNED || member_is_quiesced(member) || page_is_fenced(member->page);
    if (!has_communicator || view_is_ending)
        return outcome_interrupted("the next view is not ready yet");
    return success;
}

void member_await_view(struct member *member)
{
    member->round.wants_view = true;
    member_proceed(member);
}

struct call_outcome member_begin(struct member *member)
{
    struct member_round *round = &member->round;
    /* An application that saw a collective fail need not go through a commit that can only fail too. */
    if (round->stage == ROUND_OPEN && has_failed(member))
        move_round(member, ROUND_CLOSED);
    if (round->stage != ROUND_CLOSED && !member_is_out(member))
        return outcome_invalid("a step is already open: call regroup_commit first");
    if (member_rounds(member) == STEP_MAX)
        return outcome_invalid("the step count is at its limit of 2^48 - 1");

    member_proceed(member);
    struct call_outcome readiness = member_readiness(member);
    round->wants_view = readiness.result == REGROUP_INTERRUPTED;
    round->begin_is_pending = round->wants_view;
    if (readiness.result != REGROUP_OK)
        return readiness;

    round->epoch = member->view.current->epoch;
    round->is_sync = member->history.owes_sync;
    round->from = count_in_page(member);
    round->sets_step = false;
    round->outcome.result = REGROUP_OK;
    move_round(member, ROUND_OPEN);
    if (!round->is_sync)
        member_view_mark_shown(member);
    member_position_round_began(member);
    return success;
}

/* The work. */

/* What has ended the round's view for this member, if anything. */
static struct call_outcome interruption(const struct member *member)
{
    if (member_is_out(member))
        return member_final(member);
    if (member->exit_stage == MEMBER_RESIGNED)
        return outcome_of(&member->resignation);
    if (!member_is_in_epoch(member, member->round.epoch))
        return outcome_interrupted(member->view.reason);
    if (page_is_fenced(member->page))
        return fenced;
    return success;
}

struct call_outcome member_step_status(const struct member *member)
{
    if (member_is_out(member))
        return member_final(member);
    if (member->round.stage != ROUND_OPEN)
        return outcome_invalid("no step is open: call regroup_begin first");
    if (has_failed(member))
        return outcome_of(&member->round.outcome);
    return interruption(member);
}

static bool can_still_commit(const struct member *member)
{
    return member_step_status(member).result == REGROUP_OK;
}

void member_fail_step(struct member *member, struct call_outcome failure)
{
    if (member->round.stage != ROUND_OPEN || has_failed(member))
        return;
    struct call_outcome cause = interruption(member);
    if (cause.result == REGROUP_OK) {
        outcome_keep(&member->round.outcome, failure);
        member_request_rebuild(member, RG__TROUBLE__TROUBLE_OPERATION, failure.reason);
    } else if (failure.result == REGROUP_INVALID) {
        /* The program must hear of its own mistake, whatever else has happened. */
        outcome_keep(&member->round.outcome, failure);
    } else {
        /* A link that breaks in a view that is over is the effect, and the view's end is the cause. */
        outcome_keep(&member->round.outcome, cause);
    }
}

void member_fail_view(struct member *member, struct call_outcome failure)
{
    member_fail_step(member, failure);
    if (member->round.stage != ROUND_OPEN && interruption(member).result == REGROUP_OK)
        member_request_rebuild(member, RG__TROUBLE__TROUBLE_OPERATION, failure.reason);
}

void member_report_mismatch(struct member *member, const char *reason)
{
    /* What follows an interruption may differ in a right program. */
    if (can_still_commit(member))
        member_request_rebuild(member, RG__TROUBLE__TROUBLE_MISMATCH, reason);
}

void member_report_broken(struct member *member, const char *reason)
{
    /* Before its first begin, the application can know only the communicator that its join built. */
    uint32_t epoch = member->round.epoch != 0 ? member->round.epoch : 1;
    if (member_is_out(member) || !member_is_in_epoch(member, epoch))
        return;
    member_build_mark_broken(member);
    member_fail_step(member, outcome_interrupted(reason));
    /* With no step open, that has asked for nothing. */
    member_request_rebuild(member, RG__TROUBLE__TROUBLE_OPERATION, reason);
}

bool member_drop_state(struct member *member)
{
    if (!can_still_commit(member))
        return false;
    /* Rule 7. In this order, either the fence reads that the state is gone, or the member sees the fence. */
    member->page->dropped_epoch = member->round.epoch;
    return can_still_commit(member);
}

struct call_outcome member_set_step(struct member *member, uint64_t step)
{
    /* In a round that has failed this does nothing, and the commit tells of the failure. */
    if (member_is_out(member) || member->round.stage != ROUND_OPEN)
        return member_step_status(member);
    if (member->round.is_sync)
        return outcome_invalid("a sync cannot set the step");
    if (step >= STEP_MAX)
        return outcome_invalid("the step must be below 2^48 - 1");
    if (member->connection.revision < 1)
        return outcome_invalid("the daemon is too old for regroup_set_step: upgrade it");
    member->round.sets_step = true;
    member->round.next_step = step;
    return success;
}

/* The commit. */

/* Rule 4: a round is prepared and committed only in the view that began it. That it is unfenced then is for
 * the page's compare-and-swap to check, since the daemon may fence at any moment. */
static void assert_round_is_current(const struct member *member)
{
    assert(member_round_is_current(member));
}

static void send_vote(struct member *member, struct round_count count, bool is_local)
{
    Rg__Round *vote = ROUND(member->round.epoch, count.rounds);
    vote->non_step_rounds = count.non_step_rounds;
    vote->is_local = is_local;
    vote->watches_page = member->round.stage == ROUND_VOTING;
    vote->sets_step = member->round.sets_step;
    member_send(member, TO_DAEMON(PREPARED, prepared, vote));
}

void member_round_send_vote(struct member *member)
{
    if (member->round.stage == ROUND_VOTING) {
        send_vote(member, member->round.goal, false);
    } else if (member_leave_is_held(member)) {
        /* Rule 9: the leaver committed its last round locally, and needs that round's release after all. */
        send_vote(member, member->history.committed, false);
    }
}

/* Sets the round's goal. If the round can no longer commit, decides it instead, and returns false. */
static bool start_commit(struct member *member, bool advances)
{
    struct member_round *round = &member->round;
    assert(round->stage == ROUND_OPEN);
    struct call_outcome status = member_step_status(member);
    if (status.result != REGROUP_OK) {
        decide(member, status);
        return false;
    }
    assert_round_is_current(member);

    member_close_calls(member);
    round->goal = round->from;
    round->goal.rounds++;
    /* The count of rounds only ever rises by one, so the rules need not know that a step can be set. */
    if (round->sets_step)
        round->goal.non_step_rounds = round->goal.rounds - round->next_step;
    else if (!advances || round->is_sync)
        round->goal.non_step_rounds++;
    *page_non_step_rounds(member->page, round->goal.rounds) = round->goal.non_step_rounds;
    member_position_work_ended(member);
    return true;
}

void member_vote(struct member *member, bool advances)
{
    if (!start_commit(member, advances))
        return;
    if (!page_prepare(member->page, member->round.epoch, member->round.goal.rounds)) {
        decide(member, fenced);
        return;
    }
    move_round(member, ROUND_VOTING);
    member_round_send_vote(member);
}

void member_commit_locally(struct member *member, bool advances)
{
    /* Survivors at different steps could not put one state together from their own parts. */
    if (member->join.settings->buddies)
        member_fail_step(member, outcome_invalid("REGROUP_COMMIT_LOCAL is not allowed with options.buddies"));
    if (!start_commit(member, advances))
        return;
    /* Rule 6: from here on the daemon must read this page while a vote is open. */
    if (!member->page->commits_locally) {
        member->page->commits_locally = true;
        member_send(member, TO_DAEMON(DECLARED, declared, &(Rg__Done)RG__DONE__INIT));
    }
    if (!page_commit_locally(member->page, member->round.epoch, member->round.goal.rounds)) {
        decide(member, fenced);
        return;
    }
    decide(member, success);
    /* Rule 6: somebody waits in the vote of this round, so the daemon is to read the page now. */
    if (member->round.goal.rounds <= member->page->wanted_round)
        send_vote(member, member->round.goal, true);
}

void member_on_release(struct member *member, const Rg__Round *release)
{
    if (member_is_in_epoch(member, release->epoch) && release->round > member->history.released)
        member->history.released = release->round;
    if (member->round.stage != ROUND_VOTING || release->round != member->round.goal.rounds)
        return;
    /* The page refuses a release of another epoch. If the fence came first, the next view decides. */
    if (!page_commit(member->page, release->epoch, release->round))
        return;
    assert_round_is_current(member);
    decide(member, success);
    member->history.has_state = true;
    member->history.owes_sync = false;
}

bool member_take_release(struct member *member)
{
    uint64_t round = member->round.goal.rounds;
    bool awaits_release = member->round.stage == ROUND_VOTING && member->history.released < round;
    if (!awaits_release || member->page->release != page_release_of(member->round.epoch, round))
        return false;
    member_on_release(member, ROUND(member->round.epoch, round));
    return true;
}

struct call_outcome member_close_round(struct member *member)
{
    struct member_round *round = &member->round;
    /* Only one thread may drive a group. A program that breaks that must not hear of a success. */
    if (round->stage == ROUND_CLOSED)
        return (struct call_outcome){.result = REGROUP_INVALID,
                                     .reason = "another thread has closed this step"};
    bool committed = has_committed(member);
    move_round(member, ROUND_CLOSED);
    if (committed) {
        /* The count never goes back, and never skips a round. Only a sync sets it, to that of its view. */
        assert(round->is_sync || round->goal.rounds == member->history.committed.rounds + 1);
        member->history.committed = round->goal;
        round->wants_view = false;
    } else {
        member_await_view(member);
    }
    member_position_round_closed(member);
    member_quiesce_check_arrival(member);
    return outcome_of(&round->outcome);
}

/* What ends a round from outside. */

/* The fence makes a difference impossible. Were the fence ever broken, stopping beats a step applied twice.
 * The view is input, so this is no assertion. */
static void check_history(struct member *member, const Rg__Member *entry)
{
    struct round_count own = own_count(member);
    struct round_count stored = ROUND_COUNT_OF(entry);
    if (stored.rounds == own.rounds && stored.non_step_rounds == own.non_step_rounds)
        return;
    member_give_up(member, REGROUP_FAILED,
                   "the histories differ: this member committed %" PRIu64
                   " steps, and its view says %" PRIu64,
                   round_count_steps(own), entry->step);
}

void member_round_settle_by_view(struct member *member, const Rg__Member *entry)
{
    bool has_state = entry && !entry->lacks_state;
    member->history.has_state = has_state;
    if (member->round.stage == ROUND_VOTING) {
        /* Rule 2: a waiting commit succeeds exactly when the view takes its prepared round. */
        if (has_state && ROUND_COUNT_OF(entry).rounds == member->round.goal.rounds)
            decide(member, success);
        else
            decide(member, outcome_interrupted(member->view.reason));
    }
    if (has_state)
        check_history(member, entry);
}

/* A round that has committed stays committed. */
void member_round_settle_by_exit(struct member *member)
{
    if (member->round.stage == ROUND_VOTING)
        decide(member, member_final(member));
    else if (member->round.stage == ROUND_DECIDED && has_failed(member))
        outcome_keep(&member->round.outcome, member_final(member));
}

void member_round_abandon(struct member *member)
{
    if (member->round.stage != ROUND_CLOSED)
        move_round(member, ROUND_CLOSED);
    member->round.wants_view = false;
    member->round.begin_is_pending = false;
}

void member_round_start_view(struct member *member)
{
    const Rg__View *view = member->view.current;
    assert(member->round.stage != ROUND_VOTING); /* the view has decided any vote */
    member->history.owes_sync = view_owes_sync(view);
    member->history.released = ROUND_COUNT_OF(view).rounds;
}

void member_round_forget_view(struct member *member)
{
    member->history.owes_sync = false;
    member->history.released = 0;
}
