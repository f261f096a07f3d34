#include "proto/view.h"

#include <stdlib.h>
#include <string.h>

#include "proto/buddies.h"
#include "proto/page.h"

static bool settings_are_sound(const Rg__Settings *settings)
{
    return settings && settings->size <= settings_max_size(settings) &&
           settings_unit(settings) <= settings->size && settings_max_size(settings) <= MEMBERS_MAX &&
           settings->backend_config.len <= CONFIG_PACKED_BYTES_MAX;
}

static bool split_is_sound(const Rg__Split *split)
{
    return split->stride >= 1 && split->stride <= MEMBERS_MAX && split->size <= MEMBERS_MAX &&
           (!split->overrides || split->overrides->backend_config.len <= CONFIG_PACKED_BYTES_MAX);
}

static bool member_is_sound(const Rg__Member *member)
{
    return member && strlen(member->node) <= NAME_BYTES_MAX && member->n_last_copies == 0;
}

bool view_is_sound(const Rg__View *view)
{
    if (!settings_are_sound(view->settings) || view->n_members > settings_max_size(view->settings) ||
        view->epoch < 1 || view->epoch > EPOCH_MAX || view->token.len != TOKEN_BYTES ||
        strlen(view->name) > NAME_BYTES_MAX || view->n_splits > SPLITS_MAX)
        return false;
    for (size_t rank = 0; rank < view->n_members; rank++)
        if (!member_is_sound(view->members[rank]))
            return false;
    for (size_t i = 0; i < view->n_departed; i++)
        if (!member_is_sound(view->departed[i]->member))
            return false;
    for (size_t i = 0; i < view->n_vacancies; i++)
        if (strlen(view->vacancies[i]->node) > NAME_BYTES_MAX)
            return false;
    for (size_t i = 0; i < view->n_splits; i++)
        if (!split_is_sound(view->splits[i]))
            return false;
    return view->is_difference || buddies_are_sound(view);
}

int view_rank_of(const Rg__View *view, uint32_t id)
{
    for (size_t rank = 0; rank < view->n_members; rank++)
        if (view->members[rank]->id == id)
            return (int)rank;
    return -1;
}

int view_rank_of_session_id(const Rg__View *view, uint64_t session_id)
{
    if (session_id == 0) /* which is all that a view may say of the members on other nodes */
        return -1;
    for (size_t rank = 0; rank < view->n_members; rank++)
        if (view->members[rank]->session_id == session_id)
            return (int)rank;
    return -1;
}

int view_rank_of_place(const Rg__View *view, uint32_t place)
{
    size_t first = 0;
    size_t end = view->n_members;
    while (first < end) {
        size_t middle = first + (end - first) / 2;
        if (view->members[middle]->place == place)
            return (int)middle;
        if (view->members[middle]->place < place)
            first = middle + 1;
        else
            end = middle;
    }
    return -1;
}

const Rg__Departure *view_departure_of(const Rg__View *view, uint32_t id)
{
    for (size_t i = 0; i < view->n_departed; i++)
        if (view->departed[i]->member->id == id)
            return view->departed[i];
    return NULL;
}

bool view_is_held_by(const Rg__View *view, const Rg__Member *member)
{
    return !member->lacks_state && member->step == view->step &&
           member->non_step_rounds == view->non_step_rounds;
}

bool view_owes_sync(const Rg__View *view)
{
    if (view->owes_copies)
        return true;
    for (size_t rank = 0; rank < view->n_members; rank++)
        if (!view_is_held_by(view, view->members[rank]))
            return true;
    return false;
}

const Rg__Split *view_split(const Rg__View *view, const char *name)
{
    for (size_t i = 0; i < view->n_splits; i++)
        if (strcmp(view->splits[i]->name, name) == 0)
            return view->splits[i];
    return NULL;
}

static int compare_ids(const void *left, const void *right)
{
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    if (a < b)
        return -1;
    return a > b ? 1 : 0;
}

void ids_sort(uint32_t *ids, size_t count)
{
    if (count > 0)
        qsort(ids, count, sizeof *ids, compare_ids);
}

bool ids_contain(const uint32_t *ids, size_t count, uint32_t id)
{
    return count > 0 && bsearch(&id, ids, count, sizeof id, compare_ids);
}

uint32_t median_of(uint32_t *values, size_t count)
{
    ids_sort(values, count);
    return count ? values[(count - 1) / 2] : 0;
}

bool view_is_last(const Rg__View *view)
{
    return view->n_members == 0 || *view->failure;
}
