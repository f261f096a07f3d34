/* What became of a member, worked out from its group's events and status. No I/O. */
#ifndef CLIENT_CLI_COMMANDS_WHY_EXPLANATION_H
#define CLIENT_CLI_COMMANDS_WHY_EXPLANATION_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "client.pb-c.h"

/* Events in the order in which they happened. */
struct event_span {
    Rg__Event **events;
    size_t count;
};

/* What the daemon knows of one user's groups of one name. Its events have no gap, except that they may begin
 * with old failures. */
struct group_history {
    uint32_t uid;
    char *name;                    /* NULL if the daemon knows of no such group */
    const Rg__GroupStatus *status; /* NULL if there is no such group now. Taken before the events */
    struct event_span events;      /* of the latest group of the name that has formed */
    bool older_lost;               /* the daemon has dropped events, of whichever group */
};

enum why_outcome {
    WHY_EXCLUDED,
    WHY_REMOVED, /* by plan */
    WHY_LEFT,
    WHY_STILL_IN,
    WHY_STAYED,     /* until the group was over */
    WHY_NOT_JOINED, /* a founder of a group that is forming */
    WHY_NO_MEMBER,
    WHY_NO_GROUP,
    WHY_FORGOTTEN, /* the events that would tell are no longer kept */
};

/* How the recovery from a member's departure went. */
enum why_recovery {
    RECOVERY_DONE,
    RECOVERY_UNDER_WAY,
    RECOVERY_DEFERRED, /* the view followed a plain leave, so nobody waited for it */
    RECOVERY_FAILED,
    RECOVERY_ENDED,     /* the group ended first */
    RECOVERY_FORGOTTEN, /* only the failures of that time are still kept */
};

/* It points into the history that it was worked out from. */
struct why_explanation {
    const char *group;
    bool has_owner;
    uint32_t uid;
    uint32_t id;
    enum why_outcome outcome;
    uint32_t id_count;      /* how many ids the group has given out; 0 if not known */
    const Rg__Event *event; /* its departure, or the end of the group that it stayed in; or NULL */

    /* Of an exclusion or a removal. */
    struct event_span departures;      /* all of that view, its own included */
    struct event_span recovery_events; /* all that followed, until the recovery was over */
    enum why_recovery recovery;
    const Rg__Timing *timing; /* NULL if none was recorded */
    const Rg__Event *lost;    /* the lost time that it is a part of; NULL until that has ended */
};

struct why_explanation explain_member(const char *group, uint32_t id, const struct group_history *history);

/* Whether the member was excluded or removed. */
bool explanation_has_recovery(const struct why_explanation *why);

/* False if there is no such member, or no record of it. */
bool explanation_is_known(const struct why_explanation *why);

#endif
