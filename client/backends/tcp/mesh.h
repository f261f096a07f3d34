/* One view's members: where they listen, and the links to those that this rank has needed so far. A link is a
 * TCP connection that is made on first use. A broken link is not made again: the group rebuilds. */
#ifndef CLIENT_BACKENDS_TCP_MESH_H
#define CLIENT_BACKENDS_TCP_MESH_H

#include <sys/queue.h>

#include "client/backends/tcp/listener.h"

/* Each kind of traffic has links of its own, so a collective can pass a message that has not been received
 * yet. A link is dialed by the rank that sends first on it, so two ranks never race to make the same one. */
enum tcp_link_kind {
    TCP_LINK_TREE,   /* the child sends first, and its parent answers on the same link */
    TCP_LINK_RING,   /* one way */
    TCP_LINK_DIRECT, /* one way, for send and recv */
    TCP_LINK_KINDS,
};

/* The most that is received before it is reduced or passed on. A multiple of every element's size. */
enum { TCP_SEGMENT_BYTES = 256 << 10 };

/* The sockets to one peer, by kind. Each is -1 until it is needed. */
struct tcp_peer_links {
    bool is_used; /* in this view. Until then, the rest means nothing */
    SLIST_ENTRY(tcp_peer_links) next_used;
    int dialed[TCP_LINK_KINDS];   /* by this rank */
    int accepted[TCP_LINK_KINDS]; /* dialed by the peer */
};

struct tcp_mesh {
    int rank;
    int size;                                /* 0 without a view */
    struct tcp_address *addresses;           /* by rank */
    struct tcp_peer_links *links;            /* by rank */
    SLIST_HEAD(, tcp_peer_links) used_links; /* as a rule a few, however large the group is */
    struct tcp_hello hello;                  /* what this rank sends when it dials, but for the link's kind */
    struct tcp_listener listener;

    /* What is using the mesh, and so can interrupt its waits: the build if one is set, else an operation on
     * the view. */
    const regroup_build *build;
    const regroup_view *view;

    /* Reductions receive into this, so that no collective allocates memory. */
    _Alignas(max_align_t) char scratch[TCP_SEGMENT_BYTES];
};

/* NULL if memory is short. */
struct tcp_mesh *tcp_mesh_new(void);

/* Closes the links in order, so bytes that were sent still reach a peer that reads them later. */
void tcp_mesh_free(struct tcp_mesh *mesh);

/* The links to this peer, for the caller to fill in. */
struct tcp_peer_links *tcp_mesh_links_to(struct tcp_mesh *mesh, int peer);

/* Resets every link, which drops the bytes on their way. Only for when a later view is stored: every peer is
 * then fenced and needs none of them (rule 5). */
void tcp_mesh_reset_links(struct tcp_mesh *mesh);

/* These move a mesh whose links have been reset to the build's view. After start, the mesh knows only this
 * rank's address. After shrink, it keeps the addresses of the survivors. */
regroup_result tcp_mesh_start(struct tcp_mesh *mesh, const regroup_build *build);
regroup_result tcp_mesh_shrink(struct tcp_mesh *mesh, const regroup_build *build);

/* Admits the peers that have dialed, until *link is set or none is left. It does not wait. link points to one
 * of the mesh's links. */
regroup_result tcp_mesh_accept(struct tcp_mesh *mesh, const int *link);

#endif
