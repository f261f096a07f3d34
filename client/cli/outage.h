/* A spell in which the daemon is away or has no quorum, for the commands that wait it out. */
#ifndef CLIENT_CLI_OUTAGE_H
#define CLIENT_CLI_OUTAGE_H

#include "client/cli/arguments.h"
#include "client/cli/output/phrase.h"
#include "client/cli/query.h"

struct outage {
    int64_t limit_ms;
    bool ongoing;
    int64_t deadline_ms, retry_ms, pause_ms;
};

/* Takes the limit from --reconnect. Complains of a bad one. */
bool outage_init(struct outage *outage, const struct arguments *arguments);

/* Notes the querier's failure and sets retry_ms. False if it is not worth another try. */
bool outage_note(struct outage *outage, const struct querier *querier);

/* What to tell the user when it begins. */
struct phrase outage_notice(const struct outage *outage, const struct querier *querier);

/* For a command with nothing else to do: after a failure, tells the user, waits and connects again. Call
 * outage_end at the next answer. */
bool outage_reconnect(struct outage *outage, struct querier *querier);
void outage_end(struct outage *outage);

#define OUTAGE_OVER "the daemon answers again"

/* Connects and returns what show returns. For CODE_NO_DAEMON it prints the querier's error. */
int outage_run_command(const struct arguments *arguments,
                       int (*show)(struct querier *, const struct arguments *, struct outage *));

#endif
