/* Turns the daemon's view into the public structs, for the group and for each of the member's subgroups. */
#include "client/lib/app_view.h"

#include <assert.h>
#include <stdlib.h>

#include "client/core/ranks.h"
#include "proto/buddies.h"
#include "proto/message.h"
#include "proto/rules.h"
#include "proto/text.h"

/* Returns false if memory is short. What it has allocated is then in the view, for app_view_free. */
static bool describe_group(regroup_view *view, const Rg__View *source, uint32_t id, uint32_t shown_epoch)
{
    int own_rank = view_rank_of(source, id);
    assert(own_rank >= 0); /* a member installs only views that have it */
    regroup_member *members = calloc(source->n_members, sizeof *members);
    regroup_member *joined = calloc(source->n_members, sizeof *joined);
    regroup_departure *left = calloc(source->n_departed + 1, sizeof *left);
    *view = (regroup_view){
        .epoch = source->epoch,
        .step = source->step,
        .rank = own_rank,
        .size = (int)source->n_members,
        .members = members,
        .left = left,
        .left_count = (int)source->n_departed,
        .joined = joined,
        .stream_priority = source->settings->stream_priority,
    };
    if (!members || !joined || !left)
        return false;

    uint32_t own_since_epoch = source->members[own_rank]->since_epoch;
    for (size_t rank = 0; rank < source->n_members; rank++) {
        const Rg__Member *member = source->members[rank];
        members[rank] = (regroup_member){.id = (int)member->id, .node = member->node};
        /* To a newcomer, those that came before it have always been there. */
        if (member->since_epoch > shown_epoch && member->since_epoch >= own_since_epoch)
            joined[view->joined_count++] = members[rank];
    }
    for (size_t i = 0; i < source->n_departed; i++) {
        const Rg__Departure *departure = source->departed[i];
        left[i] = (regroup_departure){.id = (int)departure->member->id,
                                      .node = departure->member->node,
                                      .rule = rule_name(departure->rule),
                                      .evidence = departure->evidence};
    }
    return true;
}

static bool describe_buddies(regroup_view *view, const Rg__View *source)
{
    if (!source->settings->buddies)
        return true;
    int *buddies = calloc(source->n_members, sizeof *buddies);
    if (!buddies)
        return false;
    for (size_t rank = 0; rank < source->n_members; rank++)
        buddies[rank] = buddy_of(source, rank);
    view->buddies = buddies;
    return true;
}

/* A subgroup has its own members, and shares the group's lists of who left and who joined. */
static bool describe_subgroup(struct app_view *app_view, size_t slot)
{
    const regroup_view *group = &app_view->slots[GROUP_SLOT];
    const Rg__Split *split = app_view_split(app_view, slot);
    int *group_ranks = calloc((size_t)group->size, sizeof *group_ranks);
    if (!group_ranks)
        return false;
    int size = ranks_of_subgroup(app_view->source, split, group->rank, group_ranks);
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

static bool describe(struct app_view *app_view, uint32_t id, uint32_t shown_epoch)
{
    if (!describe_group(&app_view->slots[GROUP_SLOT], app_view->source, id, shown_epoch) ||
        !describe_buddies(&app_view->slots[GROUP_SLOT], app_view->source))
        return false;
    for (size_t slot = FIRST_SPLIT_SLOT; slot < app_view->slot_count; slot++)
        if (!describe_subgroup(app_view, slot))
            return false;
    return true;
}

struct app_view *app_view_create(const Rg__View *view, uint32_t id, uint32_t shown_epoch)
{
    struct app_view *app_view = calloc(1, sizeof *app_view);
    if (!app_view)
        return NULL;
    app_view->slot_count = FIRST_SPLIT_SLOT + view->n_splits;
    app_view->source = message_try_clone(&view->base);
    if (!app_view->source || !describe(app_view, id, shown_epoch)) {
        app_view_free(app_view);
        return NULL;
    }
    return app_view;
}

void app_view_free(struct app_view *view)
{
    if (!view)
        return;
    for (size_t slot = 0; slot < view->slot_count; slot++)
        free((void *)view->slots[slot].members);
    free((void *)view->slots[GROUP_SLOT].left);
    free((void *)view->slots[GROUP_SLOT].joined);
    free((void *)view->slots[GROUP_SLOT].buddies);
    message_free(view->source);
    free(view);
}
