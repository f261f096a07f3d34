/* What a backend can ask of the library while it builds. A listed subgroup's build belongs to a round: that
 * round's end cancels it, it meets in that round's store, and the daemon sees it as a collective. */
#include <stdio.h>
#include <string.h>

#include "client/lib/group.h"

_Static_assert((int)REGROUP_TOKEN_BYTES == TOKEN_BYTES && (int)REGROUP_VALUE_MAX == VALUE_BYTES_MAX &&
                   (int)REGROUP_CONFIG_MAX == CONFIG_PACKED_BYTES_MAX,
               "the public bounds are the protocol's");

static const struct slot_build *request_of(const regroup_build *build)
{
    return (const struct slot_build *)build;
}

static regroup_group *group_of(const regroup_build *build)
{
    return request_of(build)->group;
}

static bool is_in_round(const regroup_build *build)
{
    return request_of(build)->round.epoch != 0;
}

/* Locked. */
static bool is_cancelled(const regroup_build *build)
{
    const regroup_group *group = group_of(build);
    if (is_in_round(build))
        return store_round_status(group, request_of(build)->round).result != REGROUP_OK;
    return member_build_is_cancelled(&group->member, (uint32_t)build->epoch);
}

bool regroup_build_cancelled(const regroup_build *build)
{
    regroup_group *group = group_of(build);
    group_lock(group);
    bool cancelled = is_cancelled(build);
    group_unlock_quietly(group);
    return cancelled;
}

void regroup_build_stopped(const regroup_build *build)
{
    if (!is_in_round(build))
        member_build_stopped(&group_of(build)->member, (uint32_t)build->epoch);
}

void regroup_build_awaits(const regroup_build *build, const char *what)
{
    regroup_group *group = group_of(build);
    group_lock(group);
    if (!is_in_round(build))
        member_build_awaits(&group->member, what);
    group_unlock_quietly(group);
}

void regroup_build_remark(const regroup_build *build, const char *text)
{
    regroup_group *group = group_of(build);
    group_lock(group);
    member_remark(&group->member, text);
    group_unlock_quietly(group);
}

/* Locked. */
static regroup_result check_not_cancelled(const regroup_build *build)
{
    if (is_cancelled(build))
        return regroup_fail(REGROUP_INTERRUPTED, "the build was cancelled");
    return REGROUP_OK;
}

/* Locked. Checks a put or a get, and gives the key as the daemons know it. */
static regroup_result check_item(const regroup_build *build, const char *key, size_t size,
                                 char full_key[KEY_BYTES_MAX + 1])
{
    if (!key || !*key || strlen(key) > REGROUP_KEY_MAX || size > VALUE_BYTES_MAX)
        return regroup_fail(REGROUP_INVALID, "a key takes 1 to %d bytes, and a value at most %d",
                            REGROUP_KEY_MAX, VALUE_BYTES_MAX);
    snprintf(full_key, KEY_BYTES_MAX + 1, "%s%s", request_of(build)->key_prefix, key);
    return check_not_cancelled(build);
}

regroup_result regroup_build_put(const regroup_build *build, const char *key, const void *value, size_t size)
{
    regroup_group *group = group_of(build);
    group_lock(group);
    char full_key[KEY_BYTES_MAX + 1];
    regroup_result result = check_item(build, key, size, full_key);
    if (result == REGROUP_OK && is_in_round(build))
        result = store_put(group, full_key, value, size);
    else if (result == REGROUP_OK && !member_put(&group->member, full_key, value, size))
        result = regroup_fail(REGROUP_FAILED, "out of memory");
    group_unlock_quietly(group);
    return result;
}

/* Locked. As store_get, for the builder. */
static regroup_result get_for_view(const regroup_build *build, const char *full_key,
                                   uint8_t value[VALUE_BYTES_MAX], size_t *size)
{
    regroup_group *group = group_of(build);
    member_get(&group->member, full_key);
    while (!member_fetched(&group->member)) {
        group_wait_as_builder(group);
        regroup_result result = check_not_cancelled(build);
        if (result)
            return result;
    }
    ProtobufCBinaryData fetched = member_fetched(&group->member)->value;
    *size = fetched.len;
    if (fetched.len > 0 && fetched.len <= VALUE_BYTES_MAX)
        memcpy(value, fetched.data, fetched.len);
    return REGROUP_OK;
}

/* Locked. */
static regroup_result fetch(const regroup_build *build, const char *key, void *value, size_t size)
{
    char full_key[KEY_BYTES_MAX + 1];
    regroup_result result = check_item(build, key, size, full_key);
    if (result)
        return result;
    uint8_t fetched[VALUE_BYTES_MAX];
    size_t fetched_size;
    if (is_in_round(build))
        result = store_get(group_of(build), full_key, fetched, sizeof fetched, &fetched_size,
                           group_wait_as_opener);
    else
        result = get_for_view(build, full_key, fetched, &fetched_size);
    if (result)
        return result;

    if (fetched_size != size)
        return regroup_fail(REGROUP_INVALID, "the value of '%s' has %zu bytes, not %zu", key, fetched_size,
                            size);
    if (size > 0)
        memcpy(value, fetched, size);
    return REGROUP_OK;
}

regroup_result regroup_build_get(const regroup_build *build, const char *key, void *value, size_t size)
{
    regroup_group *group = group_of(build);
    group_lock(group);
    regroup_result result = fetch(build, key, value, size);
    group_unlock_quietly(group);
    return result;
}
