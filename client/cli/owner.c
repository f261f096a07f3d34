/* Looks users up, and remembers them, since a look-up may ask a directory server. */
#include "client/cli/owner.h"

#include <inttypes.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "proto/text.h"

enum { REMEMBERED_MAX = 1021 };

static bool expects_others;

void owner_expect_others(void)
{
    expects_others = true;
}

bool owner_is_caller(uint32_t uid)
{
    return !expects_others || uid == geteuid();
}

static bool can_be_typed_back(const char *user)
{
    uint64_t number;
    return name_is_valid(user) && !strchr(user, '/') && !number_parse(user, UINT32_MAX, &number);
}

struct fixed_text owner_name(uint32_t uid)
{
    static struct {
        uint32_t uid;
        char name[NAME_BYTES_MAX + 1];
    } remembered[REMEMBERED_MAX];
    if (owner_is_caller(uid))
        uid = geteuid();
    size_t slot = uid % REMEMBERED_MAX;
    char *name = remembered[slot].name;
    if (!*name || remembered[slot].uid != uid) {
        const struct passwd *user = getpwuid(uid);
        if (user && can_be_typed_back(user->pw_name))
            snprintf(name, sizeof remembered[slot].name, "%s", user->pw_name);
        else
            snprintf(name, sizeof remembered[slot].name, "%" PRIu32, uid);
        remembered[slot].uid = uid;
    }
    return text_format("%s", name);
}

struct fixed_text owner_label(uint32_t uid, const char *group)
{
    if (owner_is_caller(uid))
        return text_format("%s", group);
    return text_format("%s/%s", owner_name(uid).text, group);
}

const char *owner_parse(const char *text, uint32_t *uid)
{
    const char *slash = strchr(text, '/');
    if (!slash || !name_is_valid(slash + 1))
        return NULL;
    struct fixed_text user = text_format("%.*s", (int)(slash - text), text);
    uint64_t number;
    if (!number_parse(user.text, UINT32_MAX, &number)) {
        const struct passwd *entry = name_is_valid(user.text) ? getpwnam(user.text) : NULL;
        if (!entry)
            return NULL;
        number = entry->pw_uid;
    }
    *uid = (uint32_t)number;
    return slash + 1;
}
