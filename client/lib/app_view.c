/* Turns the daemon's view into the public structs, for the group and for each of the member's subgroups. */
#include "client/lib/app_view.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "client/core/ranks.h"
#include "proto/buddies.h"
#include "proto/message.h"
#include "proto/rules.h"
#include "proto/text.h"

/* Each describe_ function returns false if memory is short. What it has allocated is then in the view, for
 * app_view_free. */

/* In a large group each pass over the entries counts, so this one also finds the member's own rank, and the
 * latest epoch that admitted anybody. Neighbours on one node share a copy of its name. */
static bool describe_members(regroup_view *view, const Rg__View *whole, uint32_t id,
                             uint32_t *admitting_epoch)
{
    regroup_member *members = reallocarray(NULL, whole->n_members, sizeof *members);
    if (!members)
        return false;
    view->members = members;
    view->rank = -1;
    *admitting_epoch = 0;
    const char *node = NULL;
    for (int rank = 0; rank < (int)whole->n_members; rank++) {
        const Rg__Member *member = whole->members[rank];
        if (!node || strcmp(node, member->node) != 0)
            node = strdup(member->node);
        if (!node)
            return false;
        members[rank] = (regroup_member){.id = (int)member->id, .node = node};
        view->size = rank + 1;
        if (member->id == id && view->rank < 0)
            view->rank = rank;
        if (member->since_epoch > *admitting_epoch)
            *admitting_epoch = member->since_epoch;
    }
    assert(view->rank >= 0); /* a member installs only views that have it */
    return true;
}

static void free_node_names(const regroup_view *view)
{
    for (int rank = 0; rank < view->size; rank++) {
        bool is_last_on_node =
            rank + 1 == view->size || view->members[rank + 1].node != view->members[rank].node;
        if (is_last_on_node)
            free((void *)view->members[rank].node);
    }
}

static bool describe_joined(struct app_view *app_view, const Rg__View *whole, uint32_t shown_epoch,
                            uint32_t admitting_epoch)
{
    regroup_view *view = &app_view->slots[GROUP_SLOT];
    size_t candidate_count = admitting_epoch > shown_epoch ? whole->n_members : 0;
    regroup_member *joined = calloc(candidate_count + 1, sizeof *joined);
    if (!joined)
        return false;
    view->joined = joined;
    uint32_t own_since_epoch = whole->members[view->rank]->since_epoch;
    for (size_t rank = 0; rank < candidate_count; rank++) {
        uint32_t since_epoch = whole->members[rank]->since_epoch;
        /* To a newcomer, those that came before it have always been there. */
        if (since_epoch > shown_epoch && since_epoch >= own_since_epoch)
            joined[view->joined_count++] = view->members[rank];
        if (since_epoch == whole->epoch)
            app_view->newcomer_count++;
    }
    return true;
}

/* The list points into source. */
static bool describe_left(regroup_view *view, const Rg__View *source)
{
    regroup_departure *left = calloc(source->n_departed + 1, sizeof *left);
    if (!left)
        return false;
    for (size_t i = 0; i < source->n_departed; i++) {
        const Rg__Departure *departure = source->departed[i];
        left[i] = (regroup_departure){.id = (int)departure->member->id,
                                      .node = departure->member->node,
                                      .rule = rule_name(departure->rule),
                                      .evidence = departure->evidence};
    }
    view->left = left;
    view->left_count = (int)source->n_departed;
    return true;
}

static bool describe_buddies(regroup_view *view, const Rg__View *whole)
{
    if (!whole->settings->buddies)
        return true;
    int *buddies = calloc(whole->n_members, sizeof *buddies);
    if (!buddies)
        return false;
    for (size_t rank = 0; rank < whole->n_members; rank++)
        buddies[rank] = buddy_of(whole, rank);
    view->buddies = buddies;
    return true;
}

/* A subgroup has its own members, and shares the group's lists of who left and who joined. */
static bool describe_subgroup(struct app_view *app_view, const Rg__View *whole, size_t slot)
{
    const regroup_view *group = &app_view->slots[GROUP_SLOT];
    const Rg__Split *split = app_view_split(app_view, slot);
    int *group_ranks = calloc((size_t)group->size, sizeof *group_ranks);
    if (!group_ranks)
        return false;
    int size = ranks_of_subgroup(whole, split, group->rank, group_ranks);
    regroup_member *members = calloc((size_t)size + 1, sizeof *members);
    if (!members) {
        free(group_ranks);
        return false;
    }

    regroup_view *view = &app_view->slots[slot];
    *view = *group;
    view->size = size;
    view->members = members;
    view->buddies = NULL;
    if (split->overrides && split->overrides->has_stream_priority)
        view->stream_priority = split->overrides->stream_priority;
    for (int rank = 0; rank < size; rank++) {
        members[rank] = group->members[group_ranks[rank]];
        if (group_ranks[rank] == group->rank)
            view->rank = rank;
    }
    free(group_ranks);
    return true;
}

static bool describe(struct app_view *app_view, const Rg__View *whole, uint32_t id, uint32_t shown_epoch)
{
    regroup_view *group = &app_view->slots[GROUP_SLOT];
    *group = (regroup_view){
        .epoch = whole->epoch,
        .step = whole->step,
        .stream_priority = whole->settings->stream_priority,
    };
    uint32_t admitting_epoch;
    if (!describe_members(group, whole, id, &admitting_epoch) ||
        !describe_joined(app_view, whole, shown_epoch, admitting_epoch) ||
        !describe_left(group, app_view->source) || !describe_buddies(group, whole))
        return false;
    for (size_t slot = FIRST_SPLIT_SLOT; slot < app_view->slot_count; slot++)
        if (!describe_subgroup(app_view, whole, slot))
            return false;
    return true;
}

static Rg__View *copy_source(const Rg__View *whole)
{
    Rg__View source = *whole;
    if (!view_owes_sync(whole))
        source.n_members = 0;
    return message_try_clone(&source.base);
}

struct app_view *app_view_create(const Rg__View *view, uint32_t id, uint32_t shown_epoch)
{
    struct app_view *app_view = calloc(1, sizeof *app_view);
    if (!app_view)
        return NULL;
    app_view->slot_count = FIRST_SPLIT_SLOT + view->n_splits;
    app_view->source = copy_source(view);
    if (!app_view->source || !describe(app_view, view, id, shown_epoch)) {
        app_view_free(app_view);
        return NULL;
    }
    return app_view;
}

void app_view_free(struct app_view *view)
{
    if (!view)
        return;
    free_node_names(&view->slots[GROUP_SLOT]);
    for (size_t slot = 0; slot < view->slot_count; slot++)
        free((void *)view->slots[slot].members);
    free((void *)view->slots[GROUP_SLOT].left);
    free((void *)view->slots[GROUP_SLOT].joined);
    free((void *)view->slots[GROUP_SLOT].buddies);
    message_free(view->source);
    free(view);
}
