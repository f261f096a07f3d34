/* The agent takes no part in a build. It passes messages between the members and the coordinator, and turns
 * the members' many `built` messages into one report for the node. */
#include "daemon/core/agent/build.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "daemon/core/agent/report.h"
#include "proto/text.h"

#define ITEM_SIZE_TEXT "it used a key or a value of a size that the store does not take"

void build_receive_proceed(const struct agent *agent, struct local_group *group, uint32_t epoch)
{
    if (epoch != group->view->epoch || group->in_view.wants_to_proceed)
        return;
    group->in_view.wants_to_proceed = true;
    report_send(agent, group);
}

void build_start_deferred(const struct agent *agent, struct local_group *group)
{
    group->in_view.is_build_requested = true;
    local_group_broadcast(agent, group, TO_CLIENT(BUILD, build, EPOCH(group->view->epoch)));
}

static bool item_fits_store(const Rg__Item *item)
{
    size_t key_length = strlen(item->key);
    return key_length > 0 && key_length <= KEY_BYTES_MAX && item->value.len <= VALUE_BYTES_MAX;
}

/* Fields that this version does not know would escape the bounds on an item's size. */
static Rg__Item known_fields_of(const struct local_member *member, const Rg__Item *item)
{
    return *MESSAGE(Item, item, .epoch = item->epoch, .key = item->key, .value = item->value,
                    .round = item->round, .member = item->round != 0 ? member->id : 0);
}

const char *build_receive_put(const struct agent *agent, const struct local_member *member,
                              const Rg__Item *item)
{
    const Rg__View *view = member->group->view;
    if (!item_fits_store(item))
        return ITEM_SIZE_TEXT;
    if (item->epoch != view->epoch)
        return NULL;

    Rg__Item known = known_fields_of(member, item);
    agent_send_coordinator(agent, TO_COORDINATOR(PUT, put, GROUP_ITEM(view->group, &known)));
    return NULL;
}

const char *build_receive_get(const struct agent *agent, struct local_member *member, const Rg__Item *item)
{
    const Rg__View *view = member->group->view;
    if (!item_fits_store(item))
        return ITEM_SIZE_TEXT;
    if (item->epoch != view->epoch)
        return NULL;

    /* In a round a member may wait for many keys, so there the coordinator remembers who has asked. */
    if (item->round == 0)
        snprintf(member->in_view.wanted_key, sizeof member->in_view.wanted_key, "%s", item->key);
    Rg__Item known = known_fields_of(member, item);
    agent_send_coordinator(agent, TO_COORDINATOR(GET, get, GROUP_ITEM(view->group, &known)));
    return NULL;
}

static bool awaits_value(const struct local_member *member, const Rg__Item *item)
{
    if (item->round != 0)
        return member->id == item->member;
    return strcmp(member->in_view.wanted_key, item->key) == 0;
}

void build_deliver_value(const struct agent *agent, const struct local_group *group, Rg__Item *item)
{
    for (size_t i = 0; i < group->member_count; i++) {
        struct local_member *member = group->members[i];
        if (!member->session || !awaits_value(member, item))
            continue;
        if (item->round == 0)
            member->in_view.wanted_key[0] = '\0';
        session_send(agent, member->session, TO_CLIENT(VALUE, value, item));
    }
}

void build_receive_built(const struct agent *agent, struct local_member *member, uint32_t epoch)
{
    struct local_group *group = member->group;
    if (epoch != group->view->epoch || member->in_view.has_built)
        return;
    member->in_view.has_built = true;
    group->in_view.built_count++;
    if (build_is_complete(group))
        report_send(agent, group);
}

bool build_is_complete(const struct local_group *group)
{
    assert(group->in_view.built_count <= group->member_count);
    return group->in_view.built_count == group->member_count;
}

/* The coordinator announces a long build at stall_notice. Starting at half of that is in good time. */
bool build_is_slow(const struct agent *agent, const struct local_group *group)
{
    return agent_ms_since(agent, group->in_view.installed_us) >= agent->settings.stall_notice_ms / 2;
}

void build_read_note(struct local_member *member)
{
    text_copy_printable(member->in_view.build_note, sizeof member->in_view.build_note,
                        local_member_page(member)->build_note);
}

void build_read_status(struct local_member *member)
{
    /* Rule 1: the coordinator decides by what the fence read, so that must not change afterwards. */
    assert(!member->in_view.is_fenced);
    member->in_view.progress.stopped_epoch = local_member_page(member)->stopped_epoch;
    build_read_note(member);
}
