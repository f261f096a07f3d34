/* One attempt to reach a relay, with each key in turn. A failure is no fault, since the node then votes
 * directly, and so it is not logged. */
#ifndef DAEMON_IO_PEER_RELAY_DIALLER_H
#define DAEMON_IO_PEER_RELAY_DIALLER_H

#include "daemon/io/peer/link.h"

/* The address is a numeric HOST:PORT. If a link opens, the listener gets it as the name that was dialled. */
void relay_dial(struct link_set *set, const struct links_listener *listener, const char *address);

#endif
