/* The TCP connections that carry one view's transfers. A link's data goes one way, and its sender dials it at
 * first use. A broken link is not made again: the group rebuilds.
 *
 * Only the transfer thread calls these functions, and none of them needs the group's lock. */
#ifndef CLIENT_LIB_TRANSFER_LINKS_H
#define CLIENT_LIB_TRANSFER_LINKS_H

#include <sys/queue.h>

#include "client/backends/tcp/listener.h"
#include "client/core/state.h"

enum transfer_direction { TRANSFER_SEND, TRANSFER_RECEIVE, TRANSFER_DIRECTIONS };

/* What goes ahead of each transfer's bytes, so that two ends that disagree find out. */
struct transfer_header {
    uint64_t round; /* the number of its round_id */
    uint64_t bytes;
};

struct transfer {
    TAILQ_ENTRY(transfer) by_age;    /* among all that are pending, under the group's lock */
    STAILQ_ENTRY(transfer) in_queue; /* of the new ones, then of its link, and then of the finished ones */
    uint64_t serial;                 /* how many were started before it */
    enum transfer_direction direction;
    int peer;
    void *address;
    struct transfer_header header;
};

STAILQ_HEAD(transfer_queue, transfer);

struct transfer_link {
    enum transfer_direction direction;
    int peer;
    int fd;                         /* -1 until it is connected */
    struct transfer_queue queue;    /* the first of them is the one that moves */
    LIST_ENTRY(transfer_link) busy; /* while the queue is not empty, or a receipt is due */
    size_t receipts_due;            /* the finished transfers whose receipts it has yet to write or read */
    size_t moved_bytes;             /* of the first transfer's header and data */
    struct pollfd *polled;          /* its place in the latest poll, or NULL */

    /* Only for a sender. */
    size_t unsent_hello_bytes;
    bool is_looking_up;      /* lookup has started and not ended */
    struct store_get lookup; /* of the peer's address */

    /* Only for a receiver. */
    struct transfer_header peers_header;
};

struct transfer_links {
    int size;                    /* of the view; 0 while there is none */
    struct transfer_link *links; /* by rank and direction */
    LIST_HEAD(, transfer_link) busy;
    struct tcp_hello hello;
    struct tcp_listener listener; /* closed until the view's first receive */
    struct pollfd *poll_fds;      /* with room for every link */

    /* What the latest transfer_links_turn has done. Its caller empties the queue. */
    struct transfer_queue finished;
    bool has_moved;
};

/* They start without a view. */
void transfer_links_init(struct transfer_links *links);

/* Gives them a view, and opens no socket yet. */
regroup_result transfer_links_enter(struct transfer_links *links, int rank, int size, const uint8_t *token);

/* Closes every socket and forgets the view. No link may be busy. */
void transfer_links_leave(struct transfer_links *links);

/* Closes a forked child's copies of the sockets, which leaves the parent's connections as they are. */
void transfer_links_drop_in_child(struct transfer_links *links);

/* Puts the transfer at the end of its link's queue. */
void transfer_links_add(struct transfer_links *links, struct transfer *transfer);

/* Empties every queue, forgets the receipts that are due, and frees no transfer. A link may stop inside one,
 * so the view can have no more. */
void transfer_links_abandon(struct transfer_links *links);

bool transfer_links_have_receipts_due(const struct transfer_links *links);

/* Listens on this numeric address, unless it does already. */
regroup_result transfer_links_listen(struct transfer_links *links, const char *host);

/* Starts to connect a sender's link. */
regroup_result transfer_links_dial(struct transfer_link *link, const struct tcp_address *address);

/* Waits until a busy link is ready or wakeup_fd is readable, and then moves a bounded number of bytes on
 * every link that is ready. REGROUP_INVALID means that a receive differs from its send. */
regroup_result transfer_links_turn(struct transfer_links *links, int wakeup_fd);

#endif
