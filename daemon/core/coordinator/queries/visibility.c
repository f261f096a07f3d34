#include "daemon/core/coordinator/queries/visibility.h"

#include <assert.h>
#include <string.h>

struct wanted_groups {
    const char *own;            /* the name of the user's own; empty for all */
    const Rg__MoreGroups *more; /* or NULL */
};

static struct wanted_groups wanted_by(const Rg__Query *query)
{
    static const Rg__MoreGroups all = RG__MORE_GROUPS__INIT;
    if (query->body_case == RG__QUERY__BODY_STATUS)
        return (struct wanted_groups){.own = query->status->group, .more = query->status->more_groups};
    if (query->body_case == RG__QUERY__BODY_EVENTS)
        return (struct wanted_groups){.own = query->events->group, .more = query->events->more_groups};
    assert(query->body_case == RG__QUERY__BODY_NODES);
    return (struct wanted_groups){.own = "", .more = query->nodes->counts_all_users ? &all : NULL};
}

static bool name_matches(const char *wanted, const char *name)
{
    return !*wanted || strcmp(wanted, name) == 0;
}

static bool owner_matches(const Rg__ForwardedQuery *asked, const Rg__MoreGroups *more, uint32_t uid)
{
    if (!more || (uid != asked->uid && !asked->is_admin))
        return false;
    return more->owner_case != RG__MORE_GROUPS__OWNER_UID || more->uid == uid;
}

bool query_covers_user(const Rg__ForwardedQuery *asked, uint32_t uid)
{
    return uid == asked->uid || owner_matches(asked, wanted_by(asked->query).more, uid);
}

bool query_covers_group(const Rg__ForwardedQuery *asked, uint32_t uid, const char *name)
{
    struct wanted_groups wanted = wanted_by(asked->query);
    if (uid == asked->uid && name_matches(wanted.own, name))
        return true;
    return owner_matches(asked, wanted.more, uid) && name_matches(wanted.more->group, name);
}
