/* Carries the coordinator's messages to other nodes. A large view is packed once for all of them, and goes
 * out over several turns of the loop, since sending it to thousands takes longer than an election timeout. */
#ifndef DAEMON_CORE_COURIER_H
#define DAEMON_CORE_COURIER_H

#include <stdbool.h>
#include <sys/queue.h>

#include "peer.pb-c.h"

enum { BULK_BYTES_MIN = 4096, BULK_BYTES_PER_TURN = 1 << 20, BACKLOG_MAX = 16 };

/* What waits for one link, in order. Set link, and zero the rest. */
struct backlog {
    void *link;
    TAILQ_ENTRY(backlog) entry;
    struct bundle *bundles[BACKLOG_MAX];
    size_t count;
    bool has_last_view;
};

struct courier {
    void (*send)(void *link, const Rg__PeerMessage *message);
    TAILQ_HEAD(, backlog) waiting;
    LIST_HEAD(, bundle) common; /* the large common views that still wait for some node, and the latest */
    struct bundle *latest;
};

enum cargo {
    CARGO_SINGLE,
    CARGO_COMMON_VIEW, /* which its group, its epoch and its being a difference determine */
    CARGO_LAST_VIEW,   /* the same, of a group that is over: no later coordinator has it */
};

void courier_init(struct courier *courier, void (*send)(void *link, const Rg__PeerMessage *message));

void courier_send(struct courier *courier, struct backlog *backlog, const Rg__ToAgent *message,
                  enum cargo cargo);

/* Sends one turn's share. Returns whether more is waiting. */
bool courier_advance(struct courier *courier);

/* For the end of a link. */
void courier_drop(struct courier *courier, struct backlog *backlog);

/* Sends the last views, up to 32 turns' worth, and drops the rest. The next attachment makes up for that, but
 * for the reason why a group ended. */
void courier_end_term(struct courier *courier);

#endif
