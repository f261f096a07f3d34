/* Asking the daemon. Each failure leaves a sentence in querier.error. */
#ifndef CLIENT_CLI_QUERY_H
#define CLIENT_CLI_QUERY_H

#include <stdbool.h>
#include <stdint.h>

#include "proto/channel.h"

enum { ANSWER_TIMEOUT_MS = 10000 };

enum query_failure {
    FAILURE_TEMPORARY,  /* the daemon is away, busy or without a quorum, so a later try may succeed */
    FAILURE_OF_REQUEST, /* the daemon found the request wrong, or tried it in vain */
    FAILURE_OF_DAEMON,  /* it refuses this client, or speaks another protocol */
};

/* What the queries for groups and events cover. */
enum query_scope {
    SCOPE_OWN_JOB,   /* the caller's group of exactly that name, and its events without a gap */
    SCOPE_OWN_USER,  /* for a person: also the old failures, and a group may be named as USER/NAME */
    SCOPE_ALL_USERS, /* the same for an admin */
};

/* A connection to the daemon, with at most one query open. */
struct querier {
    struct channel channel;
    const char *path; /* of the socket */
    enum query_scope scope;
    bool welcomed;                 /* the daemon has answered the hello */
    char node[NAME_BYTES_MAX + 1]; /* the daemon's, once it has welcomed */
    Rg__Answer__BodyCase expected; /* the kind of answer to the open query */
    Rg__ToClient *reply;           /* the latest */
    enum query_failure failure;    /* these two hold after a call has failed */
    char error[TEXT_BYTES_MAX];
};

/* Call querier_close whether or not this succeeds. The path must outlive the querier. */
bool querier_open(struct querier *querier, const char *path);
void querier_close(struct querier *querier);

/* The rest of querier_open, after a querier_reopen. */
bool querier_await_welcome(struct querier *querier);

/* The daemon's welcome, from a successful querier_open until the first query. */
const Rg__Welcome *querier_welcome(const struct querier *querier);

/* Connects again, without waiting for the daemon's welcome. */
bool querier_reopen(struct querier *querier);

/* These return NULL on failure. An answer lasts until the querier's next call. They wait ANSWER_TIMEOUT_MS
 * at most, unless the query itself asks to wait. */
const Rg__Status *query_status(struct querier *querier, const char *group);
const Rg__Events *query_events(struct querier *querier, Rg__EventsQuery events);
const Rg__Nodes *query_nodes(struct querier *querier);
const Rg__DaemonSettings *query_settings(struct querier *querier);
const Rg__Blockers *query_blockers(struct querier *querier, const char *node);

/* For a query whose answer is only that it is done. */
bool query_command(struct querier *querier, Rg__Query *command, int64_t timeout_ms);

/* query_events in two halves, for a caller that polls channel.fd. */
bool query_events_start(struct querier *querier, Rg__EventsQuery events);
enum channel_status query_events_finish(struct querier *querier, const Rg__Events **events);

/* query_nodes likewise. */
bool query_nodes_start(struct querier *querier);
enum channel_status query_nodes_finish(struct querier *querier, const Rg__Nodes **nodes);

/* Asks for a group's events after a sequence. NULL is every group. */
Rg__EventsQuery events_after(const char *group, uint64_t sequence);

#endif
