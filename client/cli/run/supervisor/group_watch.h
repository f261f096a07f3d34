/* Follows the job's group at the daemon: each event is reported, and noted in the job, once. It outlasts a
 * restart of the daemon or a spell without a quorum, for as long as --reconnect allows. */
#ifndef CLIENT_CLI_RUN_SUPERVISOR_GROUP_WATCH_H
#define CLIENT_CLI_RUN_SUPERVISOR_GROUP_WATCH_H

#include <stdbool.h>
#include <stdint.h>

#include "client.pb-c.h"
#include "client/cli/outage.h"
#include "client/cli/query.h"
#include "client/cli/run/core/job.h"
#include "client/cli/run/core/job_process.h"
#include "client/cli/run/output/report.h"

enum group_watch_state {
    WATCH_CLOSED,
    WATCH_FOLLOWING,    /* a query waits at the daemon for the next event */
    WATCH_DISCONNECTED, /* in an outage, until outage.retry_ms */
    WATCH_PROBING,      /* in an outage, with a query sent whose answer would end it */
};

struct group_watch {
    struct run_job *job;
    struct run_report *report;
    enum group_watch_state state;
    struct querier events; /* for the query that waits */
    struct querier
        questions; /* for those that the daemon answers at once, since a connection takes one at a time */
    struct daemon_outage outage;
    char node[NAME_BYTES_MAX + 1]; /* the daemon's */
    uint64_t handled_sequence;     /* up to which the events have been handled */
};

void watch_init(struct group_watch *watch, struct run_job *job, struct run_report *report);

/* Connects, and makes sure that no other job has the group's name, as far as its status shows.
 * Call watch_close whatever the outcome. */
struct job_outcome watch_open(struct group_watch *watch);
void watch_close(struct group_watch *watch);

struct job_outcome watch_name_is_taken(const struct group_watch *watch);

/* Closes it, and tells the user and the job that the daemon is lost. */
void watch_give_up(struct group_watch *watch, const char *why);

/* To poll before watch_read. It is -1 while there is no connection. */
int watch_fd(const struct group_watch *watch);
void watch_read(struct group_watch *watch);

/* Whether the daemon is away, or without a quorum, and not yet given up. */
bool watch_is_in_outage(const struct group_watch *watch);

/* Reconnects or gives up when that is due, without blocking. Returns when to call it again. */
int64_t watch_tick(struct group_watch *watch);

/* Handles every event up to now, unless the daemon is away. */
void watch_catch_up(struct group_watch *watch);

/* NULL if there is no such group, or no answer. It lasts until the next call. */
const Rg__GroupStatus *watch_status(struct group_watch *watch);

/* Of this task's node. NULL if there is no answer. It lasts until the next call of any kind. */
const Rg__NodeStatus *watch_own_node(struct group_watch *watch);

/* Whether the group is forming, so that some founders wait for the rest. Then it catches up with the events,
 * so the job knows if the group has formed since. */
bool watch_founders_wait(struct group_watch *watch);

/* The process of this task that is the member, or is its wrapper script; or NULL. It goes by the pid, so it
 * finds none if the daemon is in another PID namespace. */
struct job_process *watch_find_process(const struct group_watch *watch, const Rg__Member *member);

#endif
