/* The clients' connections: bytes and descriptors on one side, the agent's sessions on the other. */
#ifndef DAEMON_IO_CLIENT_CONNECTION_H
#define DAEMON_IO_CLIENT_CONNECTION_H

#include <sys/queue.h>

#include <uv.h>

#include "daemon/core/agent/agent.h"
#include "daemon/io/client/account.h"

struct connections {
    uv_loop_t *loop;
    struct agent *agent;
    LIST_HEAD(, connection) open, ended;
    TAILQ_HEAD(, connection) paused; /* of the open ones, those that are ahead of their pace */
    struct accounts accounts;
    struct {
        uint64_t until_ms;
        unsigned count;
    } logged;           /* lines about single clients */
    size_t bulky_count; /* of the open ones, those that buffer more than a client in good order does */
};

struct agent_effects connection_effects(void);

void connections_init(struct connections *connections, uv_loop_t *loop, struct agent *agent);

/* Takes over fd. */
void connections_add(struct connections *connections, int fd, bool is_admin);

/* Once for each turn of the loop: goes on with paused ones. */
void connections_resume(struct connections *connections);

/* When the first paused one may go on, or UINT64_MAX. */
uint64_t connections_due_us(const struct connections *connections);

/* Ends those that buffer the most, for as long as memory is short. */
void connections_shed(struct connections *connections);

/* A connection can end in the middle of a call to the agent, so it is closed only here. Returns whether
 * there was one. */
bool connections_close_ended(struct connections *connections);

void connections_close_all(struct connections *connections);

#endif
