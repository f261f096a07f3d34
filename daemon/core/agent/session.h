/* A session is the agent's side of one client's connection, from agent_connect to agent_disconnect. */
#ifndef DAEMON_CORE_AGENT_SESSION_H
#define DAEMON_CORE_AGENT_SESSION_H

#include "daemon/core/agent/internal.h"

struct local_member;

/* session.c has the table of transitions. */
enum session_state {
    SESSION_GREETING, /* the client has not yet sent its hello */
    SESSION_IDLE,     /* the client may send a join or a query */
    SESSION_QUERYING, /* its query is with the coordinator */
    SESSION_JOINING,  /* a founder or a newcomer that waits for its first view */
    SESSION_RESUMING, /* a member that has reconnected, and waits for the agent to have its group's view */
    SESSION_MEMBER,   /* bound to a member of an installed view */
    SESSION_ENDED,    /* refused, or out of its group: whatever the client still sends is ignored */
};

struct session {
    LIST_ENTRY(session) link;
    void *connection; /* for the effects */
    struct client_credentials credentials;
    uint64_t session_id; /* random and never 0. A client that reconnects brings back its first one */

    enum session_state state;
    uint64_t waiting_since_us; /* when it connected, or sent its query or join */

    Rg__Query *query;            /* while SESSION_QUERYING */
    Rg__Join *join;              /* from the join on, with what a newcomer has been granted since */
    struct page *page;           /* from the join on. The client can write anything there, at any time */
    bool is_enrolled;            /* it is a spare, which may stay in SESSION_JOINING for any time */
    bool takes_differences;      /* as its join says, which is no concern of the coordinator's */
    struct local_member *member; /* set exactly while SESSION_MEMBER */
};

/* The only way to change a session's state. */
void session_set_state(struct session *session, enum session_state state);

/* NULL if there is none. */
struct session *session_find(const struct agent *agent, uint64_t session_id);

void session_send(const struct agent *agent, const struct session *session, const Rg__ToClient *message);
void session_send_view(const struct agent *agent, const struct session *session, const Rg__View *view);

/* Ends the session, and unties it from its member if it has one. It tells nobody, so it is for an end that
 * the coordinator has decided. The connection stays until the client closes it. */
void session_end(struct session *session);

/* Ends the session, tells the client why, and hangs up. A member is accused under RULE_PROTOCOL, with the
 * reason as the evidence. */
void session_refuse(struct agent *agent, struct session *session, Rg__Refusal__Code code, const char *format,
                    ...) __attribute__((format(printf, 4, 5)));

#endif
