/* What became of a member, worked out from its group's events and status. No I/O. */
#ifndef CLIENT_CLI_COMMANDS_WHY_FATE_H
#define CLIENT_CLI_COMMANDS_WHY_FATE_H

#include <stdbool.h>

#include "client.pb-c.h"

struct event_span {
    Rg__Event **events;
    size_t count;
};

enum outcome {
    OUTCOME_EXCLUDED,
    OUTCOME_REMOVED, /* by plan */
    OUTCOME_LEFT,
    OUTCOME_IN,
    OUTCOME_STAYED, /* until the group was over */
    OUTCOME_NOT_JOINED,
    OUTCOME_NO_MEMBER,
    OUTCOME_NO_GROUP,
    OUTCOME_FORGOTTEN,
};

enum recovery {
    RECOVERY_DONE,
    RECOVERY_UNDER_WAY,
    RECOVERY_DEFERRED, /* the view followed a plain leave, so nobody waited for it */
    RECOVERY_FAILED,
    RECOVERY_ENDED,
};

/* It points into what it was worked out from. */
struct fate {
    const char *group;
    uint32_t id;
    enum outcome outcome;
    uint32_t ids;           /* how many it has given out; 0 if not known */
    const Rg__Event *event; /* its departure, or the end of the group that it stayed in */

    /* Of an exclusion or a removal. */
    struct event_span departures; /* all of that view, its own included */
    struct event_span phases;     /* all that followed, until the recovery was over */
    enum recovery recovery;
    const Rg__Timing *timing; /* NULL if none was recorded */
};

struct record {
    const Rg__GroupStatus *status; /* NULL if there is no such group now. Taken before the events */
    struct event_span history;     /* of the latest group of the name that has formed, without a gap */
    bool older_lost;               /* the daemon has dropped events, of whichever group */
};

static inline bool fate_was_imposed(const struct fate *fate)
{
    return fate->outcome == OUTCOME_EXCLUDED || fate->outcome == OUTCOME_REMOVED;
}

struct fate fate_of(const char *group, uint32_t id, const struct record *record);

#endif
