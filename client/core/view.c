/* A view has come. It is stored, so every survivor is fenced, and the member either installs it or is out. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/core/internal.h"
#include "proto/difference.h"
#include "proto/message.h"

void member_view_mark_shown(struct member *member)
{
    member->view.shown_epoch = member->view.current->epoch;
    member->page->begun_epoch = member->view.shown_epoch;
}

void member_view_forget(struct member *member)
{
    message_free(member->view.current);
    member->view.current = NULL;
    member->view.entry = NULL;
    member_round_forget_view(member);
    member_build_forget_view(member);
    member_rendezvous_forget_view(member);
    member_quiesce_forget_view(member);
    member_leave_mark_unsent(member);
}

static void note_reason(struct member *member, const Rg__View *view)
{
    char *reason = member->view.reason;
    size_t size = sizeof member->view.reason;
    if (view->n_departed == 0) {
        const char *cause = *view->cause ? view->cause : "a planned change";
        snprintf(reason, size, "epoch %" PRIu32 " rebuilds the communicator: %s", view->epoch, cause);
        return;
    }
    const Rg__Departure *first = view->departed[0];
    const char *others = view->n_departed > 1 ? " and others" : "";
    snprintf(reason, size, "epoch %" PRIu32 " goes on without member %" PRIu32 "%s: %s", view->epoch,
             first->member->id, others, first->evidence);
}

/* Out is out: the process comes back as a newcomer, with another session id and without state. */
static void become_spare(struct member *member, const Rg__View *view)
{
    note_reason(member, view);
    member_round_settle_by_view(member, NULL);
    member_change_end(member, outcome_interrupted(member->view.reason));
    member_view_forget(member);
    member->view.shown_epoch = 0;
    member_build_require_stop(member);
    member_connection_rejoin_as_spare(member, view);
}

static regroup_result result_of_departure(const Rg__Departure *departure)
{
    if (departure->rule == RG__RULE__RULE_ENDED)
        return REGROUP_ENDED;
    if (departure->planned)
        return REGROUP_DRAINED;
    return REGROUP_EXCLUDED;
}

/* For a view without this member. */
static void go_out(struct member *member, const Rg__View *view)
{
    const Rg__Departure *departure = view_departure_of(view, member->join.member);
    bool unit_is_broken = departure && departure->rule == RG__RULE__RULE_UNIT;
    bool wants_to_stay = member->exit_stage == MEMBER_IN && member->leave_stage == MEMBER_LEAVE_NONE;
    if (unit_is_broken && member->becomes_spare && wants_to_stay) {
        become_spare(member, view);
        return;
    }

    regroup_result result = REGROUP_EXCLUDED;
    const char *evidence = "an earlier view left it out";
    if (departure) {
        result = result_of_departure(departure);
        evidence = departure->evidence;
    }
    member_dismiss(member, result, "member %" PRIu32 " is out of group %s from epoch %" PRIu32 ": %s",
                   member->join.member, view->name, view->epoch, evidence);
}

/* Moves the departures of one view to the front of the next view's. Returns false if memory is short. */
static bool carry_departures(Rg__View *from, Rg__View *to)
{
    if (from->n_departed == 0)
        return true;
    size_t each = sizeof(Rg__Departure *);
    Rg__Departure **all = reallocarray(to->departed, from->n_departed + to->n_departed, each);
    if (!all)
        return false;
    memmove(all + from->n_departed, all, to->n_departed * each);
    memcpy(all, from->departed, from->n_departed * each);
    to->departed = all;
    to->n_departed += from->n_departed;
    from->n_departed = 0;
    return true;
}

/* Takes over the view, in which entry is this member's. */
static void install(struct member *member, Rg__View *view, const Rg__Member *entry)
{
    Rg__View *previous = member->view.current;
    assert(!previous || view->epoch > previous->epoch);
    member_connection_take_place(member, entry->id);
    note_reason(member, view);

    /* Rule 1: the page keeps its fence, so the new view may be fenced already. */
    struct round_count start = ROUND_COUNT_OF(view);
    *page_non_step_rounds(member->page, start.rounds) = start.non_step_rounds;
    page_install(member->page, view->epoch, start.rounds);
    member_round_settle_by_view(member, entry);

    /* The application is to learn of every departure, also of those in a view that it never saw. */
    bool previous_is_unseen = previous && previous->epoch != member->view.shown_epoch;
    if (previous_is_unseen && !carry_departures(previous, view))
        member_give_up(member, REGROUP_FAILED, "out of memory");

    member_view_forget(member);
    member->view.current = view;
    member->view.entry = entry;
    member_round_start_view(member);
    member_build_start_view(member);
    if (*view->failure)
        member_dismiss(member, REGROUP_FAILED, "group %s failed: %s", view->name, view->failure);

    /* The application may be waiting outside the library: on the descriptor, or for a kernel that only a
     * rebuild ends. Then it cannot ask for a deferred view itself. */
    if (member->round.stage == ROUND_OPEN || member->round.wants_view)
        member_proceed(member);
    member_send_leave_if_due(member);
}

static void give_up_on_malformed_view(struct member *member)
{
    member_give_up(member, REGROUP_FAILED, "the daemon sent a malformed view");
}

/* For a difference in which the member stays. It takes the members out of the current view, so it must be
 * installed next. Returns false if the member has given up. */
static bool make_whole(struct member *member, Rg__View *difference)
{
    Rg__View *current = member->view.current;
    Rg__Member **members = reallocarray(NULL, difference_capacity(current, difference), sizeof(Rg__Member *));
    if (!members) {
        member_give_up(member, REGROUP_FAILED, "out of memory");
        return false;
    }
    size_t count = difference_merge(current, difference, members);
    if (!difference_fits(current, difference, members, count)) {
        free(members);
        give_up_on_malformed_view(member);
        return false;
    }
    difference_fill_in(current, difference, members, count);
    return true;
}

static void on_difference(struct member *member, Rg__View **received)
{
    Rg__View *view = *received;
    if (!member_is_in_epoch(member, view->epoch - 1)) { /* rule 1 */
        give_up_on_malformed_view(member);
    } else if (view_departure_of(view, member->join.member)) {
        go_out(member, view);
    } else if (make_whole(member, view)) {
        int rank = view_rank_of(view, member->join.member);
        assert(rank >= 0); /* it was in the view before, and has not departed */
        *received = NULL;
        install(member, view, view->members[rank]);
    }
}

void member_on_view(struct member *member, Rg__View **received)
{
    Rg__View *view = *received;
    const Rg__View *current = member->view.current;
    if (current && view->epoch <= current->epoch)
        return;
    if (!view_is_sound(view)) {
        give_up_on_malformed_view(member);
        return;
    }

    /* An earlier daemon drops a setting that it does not know. */
    if ((bool)view->settings->buddies != (bool)member->join.settings->buddies) {
        member_give_up(member, REGROUP_FAILED, "the daemon is too old for the option buddies: upgrade it");
        return;
    }

    if (view->is_difference) {
        on_difference(member, received);
        return;
    }

    /* A newcomer learns its id from its first view. Until then, a view without it is none of its business. */
    bool has_id = current || !member->join.newcomer;
    int rank;
    if (has_id)
        rank = view_rank_of(view, member->join.member);
    else
        rank = view_rank_of_session_id(view, member->join.session_id);

    if (rank >= 0) {
        *received = NULL;
        install(member, view, view->members[rank]);
    } else if (has_id) {
        go_out(member, view);
    }
}
