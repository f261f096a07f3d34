/* A member's side of the protocol, without a socket, a clock or a thread. The caller serialises the calls,
 * and brings the messages and the ticks. Rules are cited by their numbers in docs/architecture.md.
 *
 * A step is member_begin, the work, member_vote, a wait while the round is ROUND_VOTING, and
 * member_close_round.
 *
 * In a recovery, member_receive installs the view (view.c), which decides a waiting vote (round.c) and makes
 * the build due (build.c). The builder calls member_start_build, has the backend abort the old communicator
 * and make the new one, and calls member_build_succeeded. Then member_begin succeeds again. */
#ifndef CLIENT_CORE_MEMBER_H
#define CLIENT_CORE_MEMBER_H

#include "client/core/state.h"

/* member.c: the member's life, and its events. */

/* The page, and what the join points to, must outlive the member. */
void member_init(struct member *member, const Rg__Join *join, struct page *page,
                 struct member_effects effects, bool becomes_spare);

/* Also for a member that is all zeros. */
void member_free(struct member *member);

/* Takes over the message. */
void member_receive(struct member *member, Rg__ToClient *message);

/* Call member_tick every member_tick_ms. It beats, shows the position and watches the daemon. */
uint32_t member_tick_ms(const struct member *member);
void member_tick(struct member *member);

/* connection.c: the connection to the daemon, and what the member tells it about itself. */

/* The join to send, with the page, after the hello of each connection. It points into the member. */
const Rg__Join *member_join(struct member *member);

/* The connection has ended. Unless the member is out, connect again: member_tick bounds the wait. */
void member_connection_lost(struct member *member, const char *why);

/* Tells the daemon the layout of the member's state, if that has changed. */
void member_declare(struct member *member, uint64_t layout);

/* Shows the daemon that the job may be started again. */
void member_allow_restart(struct member *member);

/* For a newcomer without a place: asks for one to be kept, once. member_reservation gives the answer. */
void member_reserve(struct member *member);

/* Writes a line to the daemon's log. */
void member_remark(struct member *member, const char *text);

/* A newcomer's id means nothing until it has a view. */
static inline uint32_t member_id(const struct member *member)
{
    return member->join.member;
}

static inline bool member_is_newcomer(const struct member *member)
{
    return member->join.newcomer;
}

/* Whether the daemon has accepted it as a newcomer of a running group. */
static inline bool member_is_enrolled(const struct member *member)
{
    return member->connection.awaited != NULL;
}

/* NULL unless a place is kept for this newcomer. */
static inline const Rg__Reservation *member_reservation(const struct member *member)
{
    return member->join.reservation;
}

/* The address at which other nodes reach this one. It may be empty. */
static inline const char *member_host(const struct member *member)
{
    return member->connection.host;
}

/* view.c: the current view. */

/* NULL while the member has no place. The next member_receive may free it. */
static inline const Rg__View *member_view(const struct member *member)
{
    return member->view.current;
}

static inline bool member_is_in_epoch(const struct member *member, uint32_t epoch)
{
    return member->view.current && member->view.current->epoch == epoch;
}

/* The latest view in which the application began a step, or 0. */
static inline uint32_t member_shown_epoch(const struct member *member)
{
    return member->view.shown_epoch;
}

/* round.c: a round, from its begin through the vote to its outcome. */

/* REGROUP_OK if a round could begin now, REGROUP_INTERRUPTED if that has to wait, or the final result. */
struct call_outcome member_readiness(const struct member *member);

/* As member_readiness, and on success opens a round. If that is a sync, run it, vote, and begin again. */
struct call_outcome member_begin(struct member *member);

/* The application will begin nothing until another view has come, and wants that view built. */
void member_await_view(struct member *member);

/* REGROUP_OK while a round is open and nothing has interrupted it. */
struct call_outcome member_step_status(const struct member *member);

/* The first failure sticks to the open round, and asks for a new view unless one is on its way. */
void member_fail_step(struct member *member, struct call_outcome failure);

/* A backend has found that the members' collectives differ. Call it before failing the step. */
void member_report_mismatch(struct member *member, const char *reason);

/* As member_fail_step, for a failure in the view of the latest begin that may also come between two rounds.
 * No further round begins in that view. */
void member_fail_view(struct member *member, struct call_outcome failure);

/* The application has found the communicator of its latest begin broken. */
void member_report_broken(struct member *member, const char *reason);

/* In a sync, before the first byte of the state is overwritten. Returns false if it must not be. */
bool member_drop_state(struct member *member);

/* Names the step that follows the open round, which must then be voted, and not advance. */
struct call_outcome member_set_step(struct member *member, uint64_t step);

/* The two ways to commit an open round, which is then voting or decided. advances is false for a round that
 * is no step. */
void member_vote(struct member *member, bool advances);
void member_commit_locally(struct member *member, bool advances);

/* Takes the release of this member's vote if the daemon has put it in the page, and returns whether it did.
 */
bool member_take_release(struct member *member);

/* Gives the outcome of a decided round, and counts the round if it has committed. */
struct call_outcome member_close_round(struct member *member);

/* The open round, or else the latest one. */
static inline const struct member_round *member_round(const struct member *member)
{
    return &member->round;
}

static inline struct round_id member_round_id(const struct member *member)
{
    return (struct round_id){.epoch = member->round.epoch, .number = member->round.from.rounds + 1};
}

/* Whether the open round, or else the latest one, is this one. */
static inline bool member_is_in_round(const struct member *member, struct round_id round)
{
    struct round_id own = member_round_id(member);
    return own.epoch == round.epoch && own.number == round.number;
}

/* The count of committed steps, as the application knows it. */
static inline uint64_t member_step(const struct member *member)
{
    return round_count_steps(member->history.committed);
}

/* build.c: when the old communicator is aborted and the new one is built. */

/* Says that the application goes on, so that a deferred view must be built. */
void member_proceed(struct member *member);

bool member_build_is_due(const struct member *member);

/* For a build that is due. Returns false if the view is not to be built after all. */
bool member_start_build(struct member *member);

/* Whether a later view, or the member's end, has made the build of this epoch pointless. */
bool member_build_is_cancelled(const struct member *member, uint32_t epoch);

/* One of these ends each build that started, even if it was cancelled. */
void member_build_succeeded(struct member *member, uint32_t epoch, bool can_shrink);
void member_build_failed(struct member *member, uint32_t epoch, struct call_outcome failure);

/* Shows what the build waits for, which the daemon quotes if the build is late. */
void member_build_awaits(struct member *member, const char *what);

/* The same around a callback of the application's, which can outlast the view. */
void member_build_enter_callback(struct member *member, const char *awaited);
void member_build_leave_callback(struct member *member);

/* Shows that the build of this epoch waits only for other members, or with 0 that it has work of its own
 * again. This call need not be serialised. */
void member_build_stopped(struct member *member, uint32_t epoch);

/* Shows whether the communicator could be shrunk if a member died now. */
void member_set_intact(struct member *member, bool intact);

/* Rule 5: whether a stored view has ended the communicator that was built last. No abort may come before. */
bool member_may_abort(const struct member *member);

/* Whether the communicator is to be aborted by itself, because the build or the stop that would abort it must
 * wait: for an operation to end, or for newcomers. */
bool member_abort_is_held_up(const struct member *member);

/* If so, whether the end of the operation would allow a shrink, which an abort beside it rules out. */
bool member_could_shrink(const struct member *member);

/* Call it before that abort. has_aborted is false for a backend that can abort only in its build. */
void member_note_abort(struct member *member, bool has_aborted);

/* Whether the freeing of that communicator is to start, because only the lack of newcomers holds up the build
 * that would start it. NCCL takes half a second for it, which then overlaps a newcomer's start. */
bool member_freeing_is_due(const struct member *member);
void member_note_freeing(struct member *member);

/* Whether the member has become a spare, and must stop the communicator of the view that left it out. */
static inline bool member_stop_is_due(const struct member *member)
{
    return member->build.stop_is_due;
}

/* Call it before stopping the communicator for good. */
void member_note_stop(struct member *member);

/* rendezvous.c: the keys and values through which the members of a build meet. Both calls need a view. */

/* Returns false if memory is short. */
bool member_put(struct member *member, const char *key, const void *value, size_t size);
void member_get(struct member *member, const char *key);

/* The answer to the latest get, or NULL until that has come. */
static inline const Rg__Item *member_fetched(const struct member *member)
{
    return member->rendezvous.fetched;
}

/* store.c: the keys and values of an open round. Puts and gets are only queued, since a round can make more
 * of them than the daemon's socket holds. */

/* Both need an open round that can still commit. After a get that succeeds, wait for get->answer. */
struct call_outcome member_store_put(struct member *member, const char *key, const void *value, size_t size);
struct call_outcome member_store_start_get(struct member *member, struct store_get *get, const char *key);

/* Ends a get that has started, answered or not, and frees its answer. */
void member_store_end_get(struct member *member, struct store_get *get);

static inline size_t member_store_get_count(const struct member *member)
{
    return member->store.get_count;
}

/* Differs from an earlier reading if a get has been answered or ended since. */
static inline uint64_t member_store_changes(const struct member *member)
{
    return member->store.changes;
}

/* While there is a backlog, send one message of it whenever the socket has room. */
bool member_store_has_backlog(const struct member *member);
void member_store_send_next(struct member *member);

/* change.c: asking for a planned change. */

void member_request_change(struct member *member, const Rg__PlannedChange *change);

static inline bool member_change_is_pending(const struct member *member)
{
    return member->change.pending != NULL;
}

/* For a request that is no longer pending: REGROUP_OK if the daemons have stored it. */
struct call_outcome member_change_reply(const struct member *member);

/* quiesce.c: stopping for a planned change. */

/* Whether the member has been asked to stop in the current view. */
static inline bool member_is_quiescing(const struct member *member)
{
    return member->quiesce.stage != MEMBER_QUIESCE_NONE;
}

/* position.c: what the member shows of the application's progress. */

/* No build starts while the application is in an operation. */
void member_set_in_operation(struct member *member, bool in_operation);

static inline bool member_is_in_operation(const struct member *member)
{
    return member->activity.in_operation;
}

/* Around a wait for other members that is no operation, and so holds up no build. */
void member_begin_wait(struct member *member);
void member_end_wait(struct member *member);

/* Bytes have moved in the background. That keeps a wait for them from being a stall, and excuses nothing
 * else. */
void member_wait_has_progressed(struct member *member);

/* Declares a long phase, or with ms 0 ends it. */
void member_set_busy(struct member *member, const char *reason, uint32_t ms);

/* lead_us is the time since the begin. It is read only if member_times_next_collective. */
void member_count_collective(struct member *member, uint64_t lead_us);
bool member_times_next_collective(const struct member *member);

/* For an open round that can still commit: shows a collective on the whole group, which the others must call
 * too. text is NULL for one that nobody has described. */
void member_show_call(struct member *member, const char *text);

/* Shows that the open round will have no more collectives. */
void member_close_calls(struct member *member);

/* A probe asks the backend about the step's queued work. One is due when the application has been away for a
 * tick, perhaps waiting for that work where the library cannot see it. */
static inline bool member_probe_is_due(const struct member *member)
{
    return member->activity.probe_is_due;
}

/* Returns whether to make the probe now, and then to report it with member_probed. */
bool member_take_probe(struct member *member);
void member_probed(struct member *member, struct call_outcome outcome, bool work_is_queued);

/* exit.c: the ways out of the group. */

/* Starts a leave, which ends with the member out. */
void member_leave(struct member *member);

/* Rule 9: a leave is held until every member has prepared this one's last round. */
bool member_leave_is_held(const struct member *member);

/* Asks to be excluded. Its steps fail with result at once, and that is final once a view has left it out. */
void member_resign(struct member *member, regroup_result result, const char *reason);

/* Asks for the whole group to fail. If that succeeds, a view follows that puts the member out. */
struct call_outcome member_fail_group(struct member *member, const char *reason);

/* Whether a view has put the member out by failing its group. */
static inline bool member_group_has_failed(const struct member *member)
{
    return member->view.current && *member->view.current->failure;
}

/* Puts the member out without waiting for a view, unless it is out already. */
void member_give_up(struct member *member, regroup_result result, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

static inline bool member_is_out(const struct member *member)
{
    return member->exit_stage == MEMBER_CUT_OFF || member->exit_stage == MEMBER_DISMISSED;
}

/* Whether it is out, and the group is known to have gone on without it or to have ended. */
static inline bool member_is_dismissed(const struct member *member)
{
    return member->exit_stage == MEMBER_DISMISSED;
}

/* REGROUP_OK until the member is out. */
struct call_outcome member_final(const struct member *member);

#endif
