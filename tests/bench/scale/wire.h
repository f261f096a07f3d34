/* Links on loopback with the daemon's TLS and framing, and nothing around them, so that one process can hold
 * thousands. Any surprise ends the process. */
#ifndef TESTS_BENCH_SCALE_WIRE_H
#define TESTS_BENCH_SCALE_WIRE_H

#include "proto/frame.h"
#include "proto/tls.h"

/* wire.c has the table of transitions. A zeroed wire is closed. */
enum scale_wire_state { WIRE_CLOSED, WIRE_HANDSHAKING, WIRE_OPEN, WIRE_LISTENING, WIRE_ABANDONED };

struct scale_wire {
    int fd;
    const struct scale_wire_listener *listener;
    enum scale_wire_state state;
    struct tls_session session;
    struct frame_reader reader;
};

struct scale_wire_listener {
    void (*opened)(struct scale_wire *wire);                                /* at the end of the handshake */
    void (*received)(struct scale_wire *wire, ProtobufCBinaryData message); /* not yet decoded */
    void (*closed)(struct scale_wire *wire);
    struct scale_wire *(*accepting)(struct scale_wire *port); /* gives a closed one */
};

void wires_init(const char *key_file);

/* Makes a closed wire a listening socket, on any free port if that is 0. Returns the port. */
int wire_listen(struct scale_wire *wire, const struct scale_wire_listener *listener, int port);
void wire_stop_listening(struct scale_wire *wire);

/* Handles what has arrived, after waiting this long at most. */
void wires_poll(int timeout_ms);

/* A refusal ends the process in the first, and makes the second return false. */
void wire_dial(struct scale_wire *wire, const struct scale_wire_listener *listener, int port);
bool wire_try_dial(struct scale_wire *wire, const struct scale_wire_listener *listener, int port);

/* Both ends hear that it has closed in a later poll. */
void wire_hang_up(struct scale_wire *wire);

/* The wire stays connected, and is never read or written again. */
void wire_abandon(struct scale_wire *wire);

/* Both do nothing unless the wire is open. */
void wire_send(struct scale_wire *wire, const ProtobufCMessage *message);
void wire_send_frame(struct scale_wire *wire, const uint8_t *frame, size_t size);

#endif
