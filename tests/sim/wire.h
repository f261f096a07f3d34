/* Simulated connections, between daemons and to their clients. They behave like TCP: messages arrive in order
 * and without gaps, but a connection can stall, end early or be reset. */
#ifndef TESTS_SIM_WIRE_H
#define TESTS_SIM_WIRE_H

#include <sys/queue.h>

#include "tests/sim/world.h"

struct wire_end;

/* How the process at one end takes what happens to its connection. */
struct wire_end_type {
    const ProtobufCMessageDescriptor *incoming; /* the type of the messages that it receives */
    void (*opened)(struct wire_end *end);
    void (*received)(struct wire_end *end, void *message); /* takes over the message */
    void (*closed)(struct wire_end *end);                  /* only after opened */
};

/* A process, as its connections see it. */
struct wire_process {
    char name[8];
    int pauses; /* nothing reaches the process while this is above 0 */
    int losses; /* some of what it sends to another daemon, or gets, is sent twice while this is above 0 */
    bool host_is_off; /* so nothing answers for the connections that it had */
};

/* wire.c has the table of transitions. */
enum wire_end_state {
    END_OPENING, /* its process has yet to hear of the connection */
    END_OPEN,
    END_CLOSING, /* it sends no more, and its process has yet to hear of the end */
    END_CLOSED,
};

/* One end of a connection. */
struct wire_end {
    /* For the caller of wire_open to set. */
    const struct wire_end_type *type;
    struct wire_process *process;
    const int *blocks;      /* nothing arrives while this is above 0 */
    const int *more_blocks; /* likewise; may be NULL */
    uint64_t latency_us;    /* the usual time that a message takes to get here */
    bool can_lose;          /* it is between two hosts */
    void *handle;           /* the core's name for this connection */

    struct wire_end *other;
    enum wire_end_state state;
    uint32_t sent, resent;            /* of its messages */
    bool vanished;                    /* it closed without telling the other end */
    STAILQ_HEAD(, wire_packet) inbox; /* what is on its way to this end */
    struct timer arrival;             /* of the first packet in the inbox */
    LIST_ENTRY(wire_end) link;
};

/* Connects a copy of each, and returns the copy of the first. Both last until wires_free. */
struct wire_end *wire_open(struct wire_end first, struct wire_end second);
void wire_send(struct wire_end *end, const ProtobufCMessage *message);

/* Neither process hears of it during the call. This end's hears next, and the other's after what was sent. */
void wire_close(struct wire_end *end);

/* Loses whatever is on its way to this end, which then hears that the connection has ended. */
void wire_reset(struct wire_end *end);

/* Loses whatever is under way on the connections between the two. */
void wires_reset(const struct wire_process *a, const struct wire_process *b);

/* Closes a dead process's ends at once, and loses some of what it sent last. */
void wires_drop(const struct wire_process *process);

/* Call it when a pause or a block has ended. */
void wires_wake(void);
void wires_free(void);

#endif
