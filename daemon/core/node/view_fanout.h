/* Sends the coordinator's messages to other nodes.
 *
 * To send a large view to thousands of nodes takes longer than an election timeout. So such a view is packed
 * once for all of them, and goes out over several turns of the event loop. The coordinator's later messages
 * to a node wait behind it, to keep their order. Heartbeats and Raft's messages do not pass through here. */
#ifndef DAEMON_CORE_NODE_VIEW_FANOUT_H
#define DAEMON_CORE_NODE_VIEW_FANOUT_H

#include <stdbool.h>
#include <sys/queue.h>

#include "peer.pb-c.h"

enum {
    FANOUT_LARGE_BYTES = 4096, /* a view of this size or more waits for its turn */
    FANOUT_BYTES_PER_TURN = 1 << 20,
    FANOUT_BACKLOG_MAX = 16, /* a backlog that reaches this many messages is sent at once */
};

struct fanout_packed; /* a packed message, which several backlogs may share */

/* The messages that wait for one link. Set io_link, and zero the rest. */
struct fanout_backlog {
    void *io_link;                                      /* for the send function */
    TAILQ_ENTRY(fanout_backlog) link;                   /* among the waiting ones, unless it is empty */
    struct fanout_packed *messages[FANOUT_BACKLOG_MAX]; /* oldest first */
    size_t count;
    bool has_last_view; /* one of the messages is a FANOUT_LAST_VIEW */
};

struct view_fanout {
    void (*send)(void *io_link, const Rg__PeerMessage *message);
    TAILQ_HEAD(, fanout_backlog) waiting;    /* in the order in which they are to be sent */
    LIST_HEAD(, fanout_packed) shared_views; /* the large ones that some backlog holds, and the latest */
    struct fanout_packed *latest_view;       /* kept for the nodes that attach later; may be NULL */
};

enum fanout_kind {
    FANOUT_UNSHARED,    /* a message for one node */
    FANOUT_SHARED_VIEW, /* the same for all nodes: its group, its epoch and its form determine it */
    FANOUT_LAST_VIEW,   /* the same, of a group that is over, so that no later coordinator has it */
};

void view_fanout_init(struct view_fanout *fanout,
                      void (*send)(void *io_link, const Rg__PeerMessage *message));

/* Sends the message at once, or adds it to the link's backlog. The message is only borrowed. */
void view_fanout_send(struct view_fanout *fanout, struct fanout_backlog *backlog, const Rg__ToAgent *message,
                      enum fanout_kind kind);

/* Sends one turn's share. Returns whether more is waiting. */
bool view_fanout_advance(struct view_fanout *fanout);

/* Empties the backlog of a link that has ended. */
void view_fanout_drop(struct view_fanout *fanout, struct fanout_backlog *backlog);

/* For the end of the coordinator. Drops what is waiting, since the next attachment makes up for it. Nothing
 * would make up for the reason why a group ended, so last views are sent, up to 32 turns' worth. */
void view_fanout_end_term(struct view_fanout *fanout);

#endif
