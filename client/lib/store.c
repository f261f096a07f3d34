/* The store in an open round. Its rules are in client/core/store.c, and this file adds the waiting. */
#include <regroup/store.h>

#include <stdio.h>
#include <string.h>

#include "client/lib/group.h"

_Static_assert((int)REGROUP_STORE_PUTS_MAX == ROUND_PUTS_MAX && (int)REGROUP_STORE_GETS_MAX == ROUND_GETS_MAX,
               "the public bounds are the protocol's");

/* Keeps the application's keys apart from the library's. */
#define APPLICATION_PREFIX "app/"

/* For the library and the application alike. */

struct call_outcome store_round_status(const regroup_group *group, struct round_id round)
{
    const struct member *member = &group->member;
    if (!round_is_open(group, round) && !member_is_out(member))
        return (struct call_outcome){.result = REGROUP_INTERRUPTED, .reason = "the round is over"};
    return member_step_status(member);
}

regroup_result store_put(regroup_group *group, const char *key, const void *value, size_t size)
{
    regroup_result result = group_report(member_store_put(&group->member, key, value, size));
    link_flush_store(group);
    return result;
}

static regroup_result copy_answer(const struct store_get *get, void *value, size_t capacity, size_t *size)
{
    ProtobufCBinaryData answer = get->answer->value;
    if (answer.len > capacity)
        return regroup_fail(REGROUP_INVALID, "the value of '%s' has %zu bytes, and there is room for %zu",
                            strchr(get->key, '/') + 1, answer.len, capacity);
    if (answer.len > 0)
        memcpy(value, answer.data, answer.len);
    *size = answer.len;
    return REGROUP_OK;
}

regroup_result store_get(regroup_group *group, const char *key, void *value, size_t capacity, size_t *size,
                         void (*wait)(regroup_group *group))
{
    struct member *member = &group->member;
    struct store_get get;
    regroup_result result = group_report(member_store_start_get(member, &get, key));
    if (result)
        return result;
    link_flush_store(group);
    while (result == REGROUP_OK && !get.answer) {
        wait(group);
        result = group_report(store_round_status(group, get.round));
    }
    if (result == REGROUP_OK)
        result = copy_answer(&get, value, capacity, size);
    member_store_end_get(member, &get);
    return result;
}

/* The application's calls. */

/* Gives the key as the daemons know it. */
static regroup_result check_key(const char *key, char full_key[KEY_BYTES_MAX + 1])
{
    size_t length = key ? strlen(key) : 0;
    if (length == 0 || length > REGROUP_KEY_MAX)
        return regroup_fail(REGROUP_INVALID, "the key has %zu bytes, and must have 1 to %d", length,
                            REGROUP_KEY_MAX);
    snprintf(full_key, KEY_BYTES_MAX + 1, APPLICATION_PREFIX "%s", key);
    return REGROUP_OK;
}

/* Locked. */
static regroup_result put(regroup_group *group, const char *key, const void *value, size_t size)
{
    char full_key[KEY_BYTES_MAX + 1];
    regroup_result result = check_key(key, full_key);
    if (result)
        return result;
    if (size > REGROUP_VALUE_MAX)
        return regroup_fail(REGROUP_INVALID, "the value of '%s' has %zu bytes, and may have at most %d", key,
                            size, REGROUP_VALUE_MAX);
    if (!value && size > 0)
        return regroup_fail(REGROUP_INVALID, "regroup_store_put was given NULL for the value");
    result = store_put(group, full_key, value, size);
    if (result)
        return regroup_fail(result, "cannot put '%s': %s", key, regroup_last_error());
    return REGROUP_OK;
}

/* Locked. */
static regroup_result get(regroup_group *group, const char *key, void *value, size_t capacity, size_t *size)
{
    char full_key[KEY_BYTES_MAX + 1];
    regroup_result result = check_key(key, full_key);
    if (result)
        return result;
    if (!size || (!value && capacity > 0))
        return regroup_fail(REGROUP_INVALID, "regroup_store_get was given NULL");
    member_begin_wait(&group->member);
    result = store_get(group, full_key, value, capacity, size, group_wait);
    member_end_wait(&group->member);
    return result;
}

regroup_result regroup_store_put(const regroup_view *view, const char *key, const void *value, size_t size)
{
    regroup_result result = group_check_view(view, __func__);
    if (result)
        return result;
    regroup_group *group = group_of_view(view);
    group_lock(group);
    struct round_id round;
    result = round_call_start(group, view, &round);
    if (result == REGROUP_OK)
        result = round_call_end(group, round, put(group, key, value, size));
    group_unlock_quietly(group);
    return result;
}

regroup_result regroup_store_get(const regroup_view *view, const char *key, void *value, size_t capacity,
                                 size_t *size)
{
    regroup_result result = group_check_view(view, __func__);
    if (result)
        return result;
    regroup_group *group = group_of_view(view);
    group_lock(group);
    struct round_id round;
    result = round_call_start(group, view, &round);
    if (result == REGROUP_OK)
        result = round_call_end(group, round, get(group, key, value, capacity, size));
    group_unlock_quietly(group);
    return result;
}
