/* One connection with another daemon, from its handshake to its end. The process must ignore SIGPIPE. */
#ifndef DAEMON_IO_PEER_LINK_H
#define DAEMON_IO_PEER_LINK_H

#include <sys/queue.h>

#include "daemon/io/peer/fault.h"
#include "daemon/io/peer/links.h"
#include "proto/tls.h"

TAILQ_HEAD(link_list, peer_link);

/* All of a daemon's connections, and what they share. */
struct link_set {
    uv_loop_t *loop;
    struct tls tls;
    struct links_listener listener; /* of the links to and from voters */
    uint32_t handshake_timeout_ms;
    struct link_fault_log faults;
    /* Each link is in one of these lists, according to its state. */
    struct link_list unauthenticated; /* accepted and still in their handshake, the oldest first */
    size_t unauthenticated_count;
    struct link_list active; /* dialled, or open */
    struct link_list ended;  /* waiting for link_set_close_ended */
};

/* Who dialled a link. Neither call comes once link_disown has been called. */
struct link_origin {
    const char *voter; /* the name of the one that is dialled, or the address of a relay */
    size_t key;        /* the index of the key to offer */
    void *context;
    void (*opened)(void *context);                                /* may be NULL */
    void (*ended)(void *context, const struct link_fault *fault); /* only from link_set_close_ended */
};

void link_set_init(struct link_set *set);

/* Ends one of the unauthenticated links, of which there must be some, to make room for another. */
void link_set_shed_unauthenticated(struct link_set *set);

/* Closes and reports the links that have ended. Returns whether one of them had been open. */
bool link_set_close_ended(struct link_set *set);
void link_set_close_all(struct link_set *set);

/* Takes over the socket, which is an accepted one if origin is NULL, and otherwise is connecting. Returns
 * NULL if memory is short. The listener must outlive the link. */
struct peer_link *link_start(struct link_set *set, const struct links_listener *listener, int fd,
                             const struct sockaddr *peer, const struct link_origin *origin);

/* Ends a dialled link whose origin is going away. */
void link_disown(struct peer_link *link);

#endif
