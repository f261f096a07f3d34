/* What the files of this folder share. */
#ifndef DAEMON_CORE_RELAY_INTERNAL_H
#define DAEMON_CORE_RELAY_INTERNAL_H

#include <sys/queue.h>

#include "daemon/core/relay/relays.h"
#include "proto/envelope.h"
#include "proto/view.h"

#define ON_RELAY_LINK(which, field, body)                                                                    \
    TO_PEER(                                                                                                 \
        RELAY, relay,                                                                                        \
        MESSAGE(RelayMessage, relay_message, .body_case = RG__RELAY_MESSAGE__BODY_##which, .field = (body)))

/* What the coordinator has ordered this node to be in one view of a group. */
struct relay_duty {
    LIST_ENTRY(relay_duty) entry;
    Rg__Branch order;                    /* without its address */
    char address[ADDRESS_BYTES_MAX + 1]; /* of the relay */

    /* collecting.c */
    struct relay_link *leaves[BRANCH_NODES_MAX]; /* by their index in the branch, with NULL in the gaps */
    uint64_t sent_round, sent_leaves;            /* of its latest vote to the coordinator */

    /* leaf.c */
    struct relay_link *uplink; /* NULL until the relay has been reached */
    uint64_t released_round;   /* the latest that has come, by either way */
};

/* relays.c has the table of transitions. */
enum relay_link_state {
    RELAY_LINK_NEW,     /* it belongs to no duty yet */
    RELAY_LINK_SERVING, /* it is the duty's uplink, or one of its leaves */
    RELAY_LINK_CLOSING, /* nothing more passes through it, although it lasts until relays_link_closed */
};

struct relay_link {
    LIST_ENTRY(relay_link) entry;
    void *io_link; /* for the effects */
    enum relay_link_state state;
    struct relay_duty *duty; /* set exactly while it serves */
    uint32_t index;          /* of the leaf, in its branch */
    Rg__GroupRound vote;     /* the latest that has passed through it. Its round is 0 before the first */

    uint64_t asked_us;      /* since when a pong, or the join of a new link, is awaited; or 0 */
    uint32_t tick_count;    /* since resent_before was read */
    uint32_t resent_before; /* the kernel's count */
};

struct relays {
    struct relay_effects effects;
    uint64_t heartbeat_us;
    LIST_HEAD(, relay_duty) duties; /* at most one for each group */
    LIST_HEAD(, relay_link) links;
    bool is_listening;
};

/* relays.c */

/* Whether the agent is still in the duty's view. If not, nobody needs to hear of the duty again. */
bool duty_is_current(const struct relays *relays, const struct relay_duty *duty);
bool duty_is_for(const struct relay_duty *duty, uint64_t group, uint32_t epoch);

/* Closes its links and frees it, without a word to the coordinator. */
void duty_drop(struct relays *relays, struct relay_duty *duty);

void relay_link_serve(struct relay_link *link, struct relay_duty *duty, uint32_t index);

/* Keeps the vote in the link, without the parts that point elsewhere. */
void relay_link_keep_vote(struct relay_link *link, const Rg__GroupRound *vote);

/* collecting.c */

/* Returns false if the join names no branch that this node relays, or a leaf that it has already. */
bool collecting_admit(struct relays *relays, struct relay_link *link, const Rg__Branch *join);

/* Call it when a leaf has voted or gone. It may drop the duty. */
void collecting_count(struct relays *relays, struct relay_duty *duty);
void collecting_spread(const struct relays *relays, const struct relay_duty *duty,
                       const Rg__GroupRound *release);

/* Whether this leaf holds back another's vote. */
bool collecting_awaits(const struct relay_link *leaf);

/* leaf.c */

void leaf_join(struct relays *relays, struct relay_duty *duty, struct relay_link *link);
void leaf_vote(const struct relays *relays, struct relay_duty *duty, const Rg__GroupRound *vote);
void leaf_note_release(struct relay_duty *duty, const Rg__GroupRound *release);
bool leaf_awaits_release(const struct relay_duty *duty);

/* Drops the duty, and makes up for all that the relay may have lost. why is for the log, and may be NULL. */
void leaf_go_direct(struct relays *relays, struct relay_duty *duty, const char *why);

#endif
