#include "daemon/core/difference.h"

#include <stdlib.h>

#include "daemon/core/base.h"
#include "proto/buddies.h"
#include "proto/view.h"

Rg__View *view_difference(const Rg__View *view)
{
    Rg__View difference = *view;
    difference.is_difference = true;
    difference.members = allocate(view->n_members, sizeof(Rg__Member *));
    difference.n_members = 0;
    for (size_t rank = 0; rank < view->n_members; rank++)
        if (!view_is_held_by(view, view->members[rank]) || view->members[rank]->paired_epoch == view->epoch)
            difference.members[difference.n_members++] = view->members[rank];
    Rg__View *clone = message_clone(&difference.base);
    free(difference.members);
    return clone;
}

/* Whether the departure with this index, if there is one, is the member's. */
static bool has_departed(const Rg__View *difference, size_t departed, const Rg__Member *member)
{
    return departed < difference->n_departed && difference->departed[departed]->member->id == member->id;
}

/* Buddies refer to each other across the whole view, so only that shows whether they are sound. */
static bool whole_view_is_sound(const Rg__View *before, const Rg__View *difference)
{
    Rg__View *whole = view_follow(message_clone(&before->base), difference);
    bool is_sound = view_is_sound(whole);
    message_free(whole);
    return is_sound;
}

bool view_can_follow(const Rg__View *before, const Rg__View *next)
{
    if (!next->is_difference)
        return true;
    if (!before || before->settings->buddies != next->settings->buddies)
        return false;
    if (next->settings->buddies)
        return whole_view_is_sound(before, next);
    if (!buddies_are_sound(next))
        return false;
    size_t departed = 0;
    for (size_t rank = 0; rank < before->n_members; rank++)
        if (has_departed(next, departed, before->members[rank]))
            departed++;
    size_t newcomers = 0;
    for (size_t i = 0; i < next->n_members; i++)
        if (next->members[i]->since_epoch == next->epoch)
            newcomers++;
    return before->n_members - departed + newcomers <= settings_max_size(next->settings);
}

/* Whether the listed member with this index is a newcomer that ranks before next. A NULL next is the end. */
static bool is_newcomer_before(const Rg__View *difference, size_t listed, const Rg__Member *next)
{
    if (listed == difference->n_members)
        return false;
    const Rg__Member *member = difference->members[listed];
    return member->since_epoch == difference->epoch && (!next || member->place < next->place);
}

/* Makes a difference whole by merging three lists, all in the order of their ranks: the members before, the
 * departed, and the listed. Members that stay are moved out of the view before, not copied. */
static void fill_in(Rg__View *view, Rg__View *before)
{
    Rg__Member **members = allocate(before->n_members + view->n_members, sizeof(Rg__Member *));
    size_t count = 0, departed = 0, listed = 0;
    for (size_t rank = 0; rank < before->n_members; rank++) {
        Rg__Member *member = before->members[rank];
        if (has_departed(view, departed, member)) {
            departed++;
            message_free(member);
            continue;
        }
        while (is_newcomer_before(view, listed, member))
            members[count++] = view->members[listed++];
        if (listed < view->n_members && view->members[listed]->id == member->id) {
            members[count++] = view->members[listed++];
            message_free(member);
            continue;
        }
        member->step = view->step;
        member->non_step_rounds = view->non_step_rounds;
        member->lacks_state = false;
        members[count++] = member;
    }
    while (is_newcomer_before(view, listed, NULL))
        members[count++] = view->members[listed++];
    while (listed < view->n_members) /* only a malformed difference has any left */
        message_free(view->members[listed++]);
    before->n_members = 0;
    free(view->members);
    view->members = members;
    view->n_members = count;
    view->is_difference = false;
}

Rg__View *view_follow(Rg__View *before, const Rg__View *next)
{
    Rg__View *view = message_clone(&next->base);
    if (view->is_difference)
        fill_in(view, before);
    message_free(before);
    return view;
}
