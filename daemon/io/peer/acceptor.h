/* The sockets that other daemons dial. */
#ifndef DAEMON_IO_PEER_ACCEPTOR_H
#define DAEMON_IO_PEER_ACCEPTOR_H

#include "daemon/io/peer/link.h"

enum { ACCEPTOR_PORTS_MAX = 8 }; /* a host name can stand for several addresses */

/* A zeroed one listens nowhere. */
struct peer_acceptor {
    struct acceptor_port *ports[ACCEPTOR_PORTS_MAX];
    size_t count;
    const struct links_listener *listener; /* of the links that it accepts */
};

/* Resolves HOST:PORT, which may block. Call acceptor_close whether or not this succeeds. */
bool acceptor_open(struct peer_acceptor *acceptor, struct link_set *set, const char *address,
                   char error[TEXT_BYTES_MAX]);

/* Listens at a numeric host, on an ephemeral port, and sets bound to both. On failure it stays closed. */
bool acceptor_open_any_port(struct peer_acceptor *acceptor, struct link_set *set,
                            const struct links_listener *listener, const char *host,
                            struct address_text *bound);

void acceptor_close(struct peer_acceptor *acceptor);

#endif
