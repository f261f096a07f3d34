/* The agent is the part of a daemon that serves the clients on its node. It watches and fences the node's
 * members, and answers for them to the coordinator. It decides no membership: it accuses, and the coordinator
 * excludes.
 *
 * The agent has no socket, clock or thread. Each function below takes one event, and the agent acts through
 * its effects. internal.h has a guide to the agent's files. */
#ifndef DAEMON_CORE_AGENT_AGENT_H
#define DAEMON_CORE_AGENT_AGENT_H

#include <stdbool.h>

#include "daemon/core/base.h"
#include "peer.pb-c.h"
#include "proto/page.h"

enum { SESSIONS_PER_USER_MAX = 4096 };

/* The evidence for a death that the liveness mutex in the member's page has shown. */
#define DEATH_BY_FUTEX "its process ended without regroup_leave (robust futex)"

struct agent_settings {
    const char *node;              /* this node's name */
    uint32_t silence_timeout_ms;   /* how long a member or a node may go without a heartbeat */
    uint32_t restart_grace_ms;     /* how long a member or a node has to come back after a daemon's restart */
    bool kill_excluded;            /* kill a member that was excluded for being frozen or hung */
    uint32_t stall_notice_ms;      /* a wait of this length is announced as an event */
    const char *key_file;          /* the agent only tells clients of it; may be NULL */
    const char *labels;            /* this node's, as proto/labels.h writes them; may be NULL */
    uint32_t quarantine_after;     /* so many failures of a node quarantine it; 0: none do */
    uint32_t quarantine_window_ms; /* within this time */
    uint32_t relay_from;           /* a group of so many nodes votes through relays; 0: none does */
    const Rg__DaemonSettings *in_effect; /* all of the daemon's, for a client that asks; may be NULL */
};

/* How often members beat and the agent ticks: ten times per silence_timeout, and at least twice a second,
 * since a tick checks the other timeouts too. */
uint32_t agent_heartbeat_ms(const struct agent_settings *settings);

/* How the agent acts on the world. A connection is the pointer that was given to agent_connect. Messages are
 * borrowed for the call, and no effect calls back into the agent. */
struct agent_effects {
    void *context;
    /* The message is dropped while there is no coordinator. agent_attach makes up for that. */
    void (*send_coordinator)(void *context, const Rg__ToCoordinator *message);
    void (*send_client)(void *connection, const Rg__ToClient *message);
    /* Wakes the member's threads that wait on the futex event in its page. */
    void (*wake_member)(void *connection);
    /* Maps the page that came with a join, until agent_disconnect returns. On failure it returns NULL, and
     * sets *fault to what is wrong with the page, or to NULL if the daemon lacks the resources. A job waits
     * for a member that is returning, so such a member gets the last of the resources. */
    struct page *(*map_page)(void *connection, bool is_returning, const char **fault);
    /* Asks for agent_disconnect, once all that was sent to the client is on its way. */
    void (*hang_up)(void *connection);
    void (*kill_process)(void *connection);
    /* False only if this node surely has no such process. */
    bool (*process_may_exist)(uint32_t pid);
    /* The kernel's letter for the process's state, such as R or D, or 0 if it is not known. */
    char (*process_state)(uint32_t pid);
    /* Writes a line to the daemon's log. */
    void (*warn)(void *context, const char *text);
    void (*random)(void *context, void *bytes, size_t size);
};

struct agent;
struct session; /* the agent's side of one client's connection */

struct agent *agent_create(struct agent_settings settings, struct agent_effects effects);

/* The caller must disconnect every session first. */
void agent_destroy(struct agent *agent);

/* The node's name and silence_timeout must stay as they are. */
void agent_configure(struct agent *agent, struct agent_settings settings);

/* Events from clients. */

/* Who a client is. These come from the kernel, and never from the client. */
struct client_credentials {
    uint32_t uid, pid;
    bool is_admin; /* the client came through the admin socket */
};

/* Always gives a session, even if it refuses the client at once. The session lasts until agent_disconnect. */
struct session *agent_connect(struct agent *agent, void *connection, struct client_credentials credentials,
                              struct moment now);

/* The message is not trusted. One that is malformed or out of turn gets the client refused. */
void agent_from_client(struct agent *agent, struct session *session, const Rg__ToDaemon *message,
                       struct moment now);

/* Refuses a client that has broken the protocol, as by sending bytes that are no message. */
void agent_refuse_invalid(struct agent *agent, struct session *session, const char *fault);

/* Refuses a client because the daemon lacks the resources to serve it. */
void agent_refuse_overloaded(struct agent *agent, struct session *session, const char *why);

/* The connection or the client's process is gone, and the evidence says how that showed. For a member this is
 * its death. Frees the session. */
void agent_disconnect(struct agent *agent, struct session *session, const char *evidence);

/* Events from other daemons. */

/* The agent has a new coordinator, which leads in this Raft term, or has lost its coordinator if the term is
 * 0. The agent tells a new coordinator all that it knows. */
void agent_attach(struct agent *agent, uint64_t term, struct moment now);

/* Another daemon has reached this node at this address. Members are told the address with each view. */
void agent_learn_host(struct agent *agent, const char *host);

/* That address; empty if there is none. */
const char *agent_host(const struct agent *agent);

/* The message may be stale or malformed, and is then ignored. */
void agent_from_coordinator(struct agent *agent, const Rg__ToAgent *message, struct moment now);

/* For the tree of votes. The second does nothing unless the first is true. */
bool agent_has_view(const struct agent *agent, uint64_t group, uint32_t epoch);
void agent_repeat_vote(struct agent *agent, uint64_t group, uint32_t epoch, struct moment now);

/* Events from the GPUs. Each names a GPU by its PCI address, and returns whether the
 * agent learnt anything. */

/* The GPU has failed, so the members on it must go. */
bool agent_gpu_fault(struct agent *agent, const char *gpu, const char *evidence, struct moment now);

/* The GPU is to take no more members, while those that it has go on. */
bool agent_gpu_wear(struct agent *agent, const char *gpu, const char *evidence, struct moment now);

/* The passing of time. */

/* Call it once per agent_heartbeat_ms. was_paused says that the daemon did not run for a while, so that the
 * time since the last tick is evidence of nothing. */
void agent_tick(struct agent *agent, bool was_paused, struct moment now);

/* Notes which members have beaten since the last look, so that a silence is timed more exactly than the ticks
 * alone would allow. It accuses nobody. */
void agent_read_beats(struct agent *agent, struct moment now);

/* The last moment before until_us at which a member's silence reaches the timeout, or 0 if there is none. The
 * moment may be in the past. */
uint64_t agent_last_timeout_before(const struct agent *agent, uint64_t until_us);

#endif
