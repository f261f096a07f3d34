/* Tests the paths to other nodes as members use them: by a TCP connection to a port that the kernel chose.
 * Nothing is ever read from such a connection, or written to it. */
#ifndef DAEMON_IO_PEER_PROBER_H
#define DAEMON_IO_PEER_PROBER_H

#include <uv.h>

#include "peer.pb-c.h"

struct prober;

/* The answer is borrowed for the call, which never comes from within prober_start. */
typedef void prober_callback(void *context, const Rg__Probe *answer);

struct prober *prober_open(uv_loop_t *loop, prober_callback *answered, void *context);

/* See the probe effect in daemon/core/node/node.h. */
void prober_start(struct prober *prober, const char *own_host, const Rg__Probe *order, uint32_t timeout_ms);

/* Drops the probes that are under way. The memory is freed once the loop has run again. */
void prober_close(struct prober *prober);

#endif
