#include "proto/difference.h"

#include <assert.h>
#include <stdlib.h>

#include "proto/buddies.h"
#include "proto/message.h"
#include "proto/view.h"

/* Whether the departure with this index, if there is one, is the member's. */
static bool has_departed(const Rg__View *difference, size_t departed, const Rg__Member *member)
{
    return departed < difference->n_departed && difference->departed[departed]->member->id == member->id;
}

/* Whether the listed member with this index is a newcomer that ranks before next. A NULL next is the end. */
static bool is_newcomer_before(const Rg__View *difference, size_t listed, const Rg__Member *next)
{
    if (listed == difference->n_members)
        return false;
    const Rg__Member *member = difference->members[listed];
    return member->since_epoch == difference->epoch && (!next || member->place < next->place);
}

/* It merges three lists, all in the order of their ranks: the members before, the departed, and the listed.
 */
size_t difference_merge(const Rg__View *before, const Rg__View *difference, Rg__Member **members)
{
    size_t count = 0, departed = 0, listed = 0;
    for (size_t rank = 0; rank < before->n_members; rank++) {
        Rg__Member *member = before->members[rank];
        if (has_departed(difference, departed, member)) {
            departed++;
            continue;
        }
        while (is_newcomer_before(difference, listed, member))
            members[count++] = difference->members[listed++];
        bool is_listed = listed < difference->n_members && difference->members[listed]->id == member->id;
        members[count++] = is_listed ? difference->members[listed++] : member;
    }
    while (is_newcomer_before(difference, listed, NULL))
        members[count++] = difference->members[listed++];
    return count;
}

/* Each member is sound by itself. But buddies refer to each other, so only the whole view shows that. */
bool difference_fits(const Rg__View *before, const Rg__View *difference, Rg__Member **members, size_t count)
{
    Rg__View whole = *difference;
    whole.is_difference = false;
    whole.members = members;
    whole.n_members = count;
    return before->settings->buddies == whole.settings->buddies &&
           count <= settings_max_size(whole.settings) && buddies_are_sound(&whole);
}

static void free_members_from(const Rg__View *view, size_t first)
{
    for (size_t rank = first; rank < view->n_members; rank++)
        message_free(view->members[rank]);
}

void difference_fill_in(Rg__View *before, Rg__View *difference, Rg__Member **members, size_t count)
{
    size_t earlier = 0, listed = 0; /* the next members of the two views that have not been dealt with */
    for (size_t rank = 0; rank < count; rank++) {
        Rg__Member *member = members[rank];
        if (listed < difference->n_members && member == difference->members[listed]) {
            listed++;
            continue;
        }
        /* Those in between have departed, or have a new entry. */
        while (before->members[earlier] != member)
            message_free(before->members[earlier++]);
        earlier++;
        assert(earlier <= before->n_members);
        member->step = difference->step;
        member->non_step_rounds = difference->non_step_rounds;
        member->lacks_state = false;
    }
    free_members_from(before, earlier);
    free_members_from(difference, listed); /* only a malformed difference has any left */

    before->n_members = 0;
    free(difference->members);
    difference->members = members;
    difference->n_members = count;
    difference->is_difference = false;
}
