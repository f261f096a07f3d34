/* Small parsers that several commands share. */
#include "client/cli/input.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/clock.h"
#include "client/cli/errors.h"
#include "client/cli/owner.h"
#include "proto/text.h"

static bool check_name(const char *kind, const char *name)
{
    if (!name || name_is_valid(name))
        return true;
    return print_error("'%.200s' is not a %s name: use 1 to %d letters, digits and characters of %s", name,
                       kind, NAME_BYTES_MAX, NAME_PUNCTUATION);
}

bool check_group_name(const char *name)
{
    return check_name("group", name);
}

bool check_group_label(const char *text)
{
    uint32_t uid;
    return (text && owner_parse(text, &uid)) || check_group_name(text);
}

bool check_node_name(const char *name)
{
    return check_name("node", name);
}

bool parse_member_id(const char *text, uint32_t *id)
{
    uint64_t number;
    if (!number_parse(text, UINT32_MAX, &number))
        return print_error("'%.200s' is not a member's id, which is a number from 0", text);
    *id = (uint32_t)number;
    return true;
}

bool parse_count(const char *option, const char *text, uint32_t min, uint32_t max, uint32_t *count)
{
    if (!text)
        return true;
    uint64_t number;
    if (!number_parse(text, max, &number) || number < min)
        return print_error("%s takes a number from %" PRIu32 " to %" PRIu32 ", not '%s'", option, min, max,
                           text);
    *count = (uint32_t)number;
    return true;
}

const char *getenv_nonempty(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

bool skip_prefix(const char **at, const char *prefix)
{
    size_t length = strlen(prefix);
    if (strncmp(*at, prefix, length) != 0)
        return false;
    *at += length;
    return true;
}

bool parse_since(const char *text, int64_t *since_us)
{
    uint64_t back_ms;
    if (duration_parse(text, &back_ms)) {
        int64_t now_us = clock_wall_us();
        *since_us = 0;
        if (back_ms < (uint64_t)now_us / 1000)
            *since_us = now_us - (int64_t)back_ms * 1000;
        return true;
    }
    if (timestamp_parse(text, since_us))
        return true;
    return print_error(
        "--since takes a duration such as 10min or a time such as 2031-05-17T09:30:00Z, not '%s'", text);
}
