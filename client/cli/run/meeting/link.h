/* One connection of a meeting: messages inside the same TLS as the daemons use. Nothing here blocks. */
#ifndef CLIENT_CLI_RUN_MEETING_LINK_H
#define CLIENT_CLI_RUN_MEETING_LINK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "client/cli/run/config/hostlist.h"
#include "proto/frame.h"
#include "proto/tls.h"

enum { MEETING_HANDSHAKE_MS = 10000 }; /* from a connection to its hello */

/* Must not move while it is open. */
struct meeting_link {
    int fd;
    struct tls_session session;
    bool is_secure;     /* the other end has shown that it has the secret */
    bool has_other_key; /* after its end: the other end has another */
    bool is_blocked;    /* a write waits for room */
    size_t budget;      /* how many more bytes it takes from the other end */
    struct frame_reader reader;

    uint8_t *output; /* messages that have yet to be written */
    size_t output_size;
    const uint8_t *last; /* those that follow them, which are not this link's to free */
    size_t last_size;
};

enum meeting_input {
    MEETING_INPUT_MESSAGE,
    MEETING_INPUT_NONE, /* poll for meeting_link_events */
    MEETING_INPUT_END,  /* it was closed or has failed, or the other end has broken a rule */
};

/* Takes the socket over. A guest reads ToGuest, and a host ToHost. */
void meeting_link_open(struct meeting_link *link, const struct tls *tls, int fd, bool is_guest);

/* For a host: the guest's next message may be as large as a lineup. */
void meeting_link_expect_lineup(struct meeting_link *link);

/* Sends nothing, so the link lives on in a child that has been forked. */
void meeting_link_close(struct meeting_link *link);

/* These only queue. The last bytes are framed already, and must outlive the link. */
void meeting_link_send(struct meeting_link *link, const ProtobufCMessage *message);
void meeting_link_send_last(struct meeting_link *link, const uint8_t *bytes, size_t size);

bool meeting_link_has_output(const struct meeting_link *link);

/* Whether the other machine has been silent for some seconds, long before the connection ends for that. */
bool meeting_link_is_unanswered(const struct meeting_link *link);

short meeting_link_events(const struct meeting_link *link);

/* Writes what it can, and takes the next message, which the caller frees with message_free. */
enum meeting_input meeting_link_next(struct meeting_link *link, ProtobufCMessage **message);

/* As a number, without the port. Empty if the connection is gone. */
struct meeting_address {
    char text[HOST_BYTES_MAX + 1];
};

struct meeting_address meeting_link_own_address(const struct meeting_link *link);
struct meeting_address meeting_link_peer_address(const struct meeting_link *link);

#endif
