/* Decides when the old communicator is aborted and the current view's is built, and tells the daemon how that
 * went. The backend does the work, on the caller's builder thread. */
#include "client/core/internal.h"

static const state_set build_transitions[] = {
    /* The daemon asks for the build: with the view, or later for a deferred one. */
    [MEMBER_BUILD_DEFERRED] = TO(MEMBER_BUILD_DUE),
    /* The builder takes it up; the view ends. */
    [MEMBER_BUILD_DUE] = TO(MEMBER_BUILD_STARTED) | TO(MEMBER_BUILD_DEFERRED),
    /* The backend succeeds; the view ends. */
    [MEMBER_BUILD_STARTED] = TO(MEMBER_BUILD_DONE) | TO(MEMBER_BUILD_DEFERRED),
    /* The view ends. */
    [MEMBER_BUILD_DONE] = TO(MEMBER_BUILD_DEFERRED),
};

static void move_build(struct member *member, enum member_build_stage stage)
{
    assert(TRANSITION_IS_ALLOWED(build_transitions, member->build.stage, stage));
    assert(stage == MEMBER_BUILD_DEFERRED || member->view.current);
    member->build.stage = stage;
}

/* Getting a build to be due. */

void member_build_forget_view(struct member *member)
{
    if (member->build.stage != MEMBER_BUILD_DEFERRED)
        move_build(member, MEMBER_BUILD_DEFERRED);
    member->build.proceed_sent = false;
    member->build.abort_tried = false;
    member->build.owes_freeing = false;
    member->build.trouble = RG__TROUBLE__TROUBLE_NONE;
}

void member_build_start_view(struct member *member)
{
    if (!member->view.current->deferred)
        move_build(member, MEMBER_BUILD_DUE);
    if (member->build.is_in_callback)
        return; /* this view's build waits for that too, so the note stands */
    if (member->activity.in_operation)
        member_build_awaits(member, "the application to come out of a collective or an open NCCL group");
    else
        member_build_awaits(member, "");
}

void member_on_build(struct member *member, const Rg__Epoch *build)
{
    if (member_is_in_epoch(member, build->epoch) && member->build.stage == MEMBER_BUILD_DEFERRED)
        move_build(member, MEMBER_BUILD_DUE);
}

static void send_proceed(struct member *member)
{
    member_send(member, TO_DAEMON(PROCEED, proceed, EPOCH(member->view.current->epoch)));
}

void member_proceed(struct member *member)
{
    /* A newcomer cannot know whether the job goes on. */
    if (!member->history.has_state || member->exit_stage != MEMBER_IN)
        return;
    if (member->build.stage != MEMBER_BUILD_DEFERRED || member->build.proceed_sent)
        return;
    member->build.proceed_sent = true;
    send_proceed(member);
}

static void send_rebuild_request(struct member *member)
{
    Rg__RebuildRequest *request =
        MESSAGE(RebuildRequest, rebuild_request, .epoch = member->view.current->epoch,
                .trouble = member->build.trouble, .detail = member->build.trouble_detail);
    member_send(member, TO_DAEMON(REBUILD_REQUEST, rebuild_request, request));
}

void member_request_rebuild(struct member *member, Rg__Trouble trouble, const char *detail)
{
    if (member->build.trouble || member->exit_stage != MEMBER_IN)
        return;
    member->build.trouble = trouble;
    snprintf(member->build.trouble_detail, sizeof member->build.trouble_detail, "%s", detail);
    send_rebuild_request(member);
}

void member_build_repeat_requests(struct member *member)
{
    if (member->build.proceed_sent)
        send_proceed(member);
    if (member->build.trouble)
        send_rebuild_request(member);
}

/* The old communicator. */

bool member_may_abort(const struct member *member)
{
    if (member_is_dismissed(member) || member->build.stop_is_due)
        return true;
    const Rg__View *view = member->view.current;
    return view && view->epoch > member->build.built_epoch;
}

bool member_abort_is_held_up(const struct member *member)
{
    const struct member_build *build = &member->build;
    if (member_is_dismissed(member) || build->stop_is_due)
        return member->activity.in_operation;
    if (member_is_out(member))
        return false; /* rule 5 */

    /* A graceful view ends no work, and may keep the communicator. */
    const Rg__View *view = member->view.current;
    if (!view || view->graceful || build->abort_tried)
        return false;
    if (build->stage == MEMBER_BUILD_DEFERRED)
        return view->awaits_newcomers;
    return build->stage == MEMBER_BUILD_DUE && member->activity.in_operation;
}

bool member_could_shrink(const struct member *member)
{
    const Rg__View *view = member->view.current;
    if (member_is_out(member) || !view)
        return false;
    return view->method == RG__METHOD__METHOD_SHRINK && !view->awaits_newcomers;
}

void member_set_intact(struct member *member, bool intact)
{
    member->page->intact_epoch = intact ? member->build.parent_epoch : 0;
}

static void give_up_parent(struct member *member)
{
    member->build.parent_epoch = 0;
    member_set_intact(member, false);
}

void member_note_abort(struct member *member, bool has_aborted)
{
    assert(member_may_abort(member));
    member->build.abort_tried = true;
    member->build.owes_freeing = has_aborted;
    if (has_aborted)
        give_up_parent(member);
}

bool member_freeing_is_due(const struct member *member)
{
    const struct member_build *build = &member->build;
    /* An application that is not in a begin may be past its last step. Or it is still rolling back,
     * and could take the freed memory, which the next communicator needs. */
    bool awaits_only_newcomers = build->stage == MEMBER_BUILD_DEFERRED && member->round.begin_is_pending;
    bool is_held_up = member->activity.in_operation || build->stop_is_due;
    return build->owes_freeing && awaits_only_newcomers && member->exit_stage == MEMBER_IN && !is_held_up;
}

void member_note_freeing(struct member *member)
{
    assert(member_freeing_is_due(member) && member_may_abort(member));
    member->build.owes_freeing = false;
}

void member_build_mark_broken(struct member *member)
{
    /* In this order, either the fence reads that it is broken, or it is kept for the shrink that the
     * coordinator may have planned. */
    member_set_intact(member, false);
    if (!page_is_fenced(member->page))
        member->build.parent_epoch = 0;
}

void member_build_require_stop(struct member *member)
{
    member->build.stop_is_due = true;
    give_up_parent(member);
}

void member_note_stop(struct member *member)
{
    assert(member_may_abort(member));
    member->build.stop_is_due = false;
    member->build.owes_freeing = false; /* the stop frees it */
    member->build.built_epoch = 0;
}

/* The new communicator. */

bool member_build_is_due(const struct member *member)
{
    bool is_held_up = member->activity.in_operation || member->build.stop_is_due;
    return member->build.stage == MEMBER_BUILD_DUE && member->exit_stage == MEMBER_IN && !is_held_up;
}

/* A shrink, a grow and a keep start from the parent communicator, which every member but a new one holds. */
static bool needs_parent(const struct member *member)
{
    const Rg__View *view = member->view.current;
    return view->method != RG__METHOD__METHOD_INIT && member->view.entry->since_epoch != view->epoch;
}

bool member_start_build(struct member *member)
{
    assert(member_build_is_due(member));
    assert(member_may_abort(member)); /* a build begins with the abort of the old communicator */
    move_build(member, MEMBER_BUILD_STARTED);

    /* In this order, either the fence reads that the parent is spent, or the build sees the fence. A fenced
     * view is not worth building, so the parent is saved for the next. */
    uint32_t intact_epoch = atomic_exchange(&member->page->intact_epoch, 0);
    if (page_is_fenced(member->page)) {
        member->page->intact_epoch = intact_epoch;
        return false;
    }

    uint32_t parent_epoch = member->build.parent_epoch;
    member->build.parent_epoch = 0; /* one attempt for each parent */
    bool has_parent = parent_epoch != 0 && parent_epoch == member->view.current->parent_epoch;
    if (needs_parent(member) && !has_parent) {
        member_request_rebuild(member, RG__TROUBLE__TROUBLE_BUILD,
                               "it does not hold the communicator to start from");
        return false;
    }
    return true;
}

void member_build_awaits(struct member *member, const char *what)
{
    snprintf(member->page->build_note, NOTE_BYTES_MAX, "%s", what);
}

void member_build_enter_callback(struct member *member, const char *awaited)
{
    member->build.is_in_callback = true;
    member_build_awaits(member, awaited);
}

void member_build_leave_callback(struct member *member)
{
    member->build.is_in_callback = false;
    member_build_awaits(member, "");
}

void member_build_stopped(struct member *member, uint32_t epoch)
{
    member->page->stopped_epoch = epoch;
}

bool member_build_is_cancelled(const struct member *member, uint32_t epoch)
{
    /* A spare starts afresh, so only the stop tells its next view from one of the same epoch that it lost. */
    return member_is_out(member) || !member_is_in_epoch(member, epoch) || member->build.stop_is_due;
}

static void send_built(struct member *member)
{
    member_send(member, TO_DAEMON(BUILT, built, EPOCH(member->view.current->epoch)));
}

void member_build_succeeded(struct member *member, uint32_t epoch, bool can_shrink)
{
    if (member_build_is_cancelled(member, epoch))
        return;
    move_build(member, MEMBER_BUILD_DONE);
    member->build.built_epoch = epoch;
    member->build.parent_epoch = can_shrink ? epoch : 0;
    member_build_awaits(member, "");
    member_set_intact(member, true);
    send_built(member);
}

void member_build_failed(struct member *member, uint32_t epoch, struct call_outcome failure)
{
    /* A member that cannot recover goes, rather than use up the retries of the rest. */
    if (failure.result == REGROUP_FAILED)
        member_resign(member, REGROUP_FAILED, failure.reason);
    else if (!member_build_is_cancelled(member, epoch))
        member_request_rebuild(member, RG__TROUBLE__TROUBLE_BUILD, failure.reason);
}

void member_build_repeat_built(struct member *member)
{
    if (member->build.stage == MEMBER_BUILD_DONE)
        send_built(member);
}
