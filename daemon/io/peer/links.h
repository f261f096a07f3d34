/* Links between daemons: framed PeerMessages over TLS 1.3, for holders of the cluster's key. */
#ifndef DAEMON_IO_PEER_LINKS_H
#define DAEMON_IO_PEER_LINKS_H

#include <stdbool.h>

#include <uv.h>

#include "daemon/core/link_quality.h"
#include "daemon/core/voters.h"
#include "peer.pb-c.h"

struct peer_links;
struct peer_link;

struct links_settings {
    const char *listen; /* HOST:PORT, or empty to accept none */
    const char *key_file;
    uint32_t handshake_timeout_ms; /* from the start of a connection to the end of its TLS handshake */
    uint32_t retry_ms_max;         /* where the back-off between dials stops growing */
};

/* None of these is called from within link_send, link_close or links_dial. */
struct links_listener {
    void *context;
    /* A handshake has succeeded. dialled is the voter's name or the relay's address, or NULL for an accepted
     * link. own_host is this end's numeric address, and peer_address the other end's as HOST:PORT. Returns
     * the link's owner. */
    void *(*opened)(void *context, struct peer_link *link, const char *dialled, const char *own_host,
                    const char *peer_address);
    void (*received)(void *context, void *owner, const Rg__PeerMessage *message);
    /* Once for each opened link, whoever ended it. Only from links_close_ended and links_close. */
    void (*closed)(void *context, void *owner);
};

struct peer_links *links_open(uv_loop_t *loop, const struct links_settings *settings,
                              struct links_listener listener, char error[TEXT_BYTES_MAX]);

/* Reads the key file again, for the links to come. On failure the old keys stay. */
bool links_reload_keys(struct peer_links *links, const char *key_file, char error[TEXT_BYTES_MAX]);

/* Keeps one link to each of these, dialling again whenever it ends, and drops those to any others. */
void links_dial(struct peer_links *links, const struct voters *voters);

/* The links between relays and their leaves are as any others, but go to a listener of their own, which must
 * outlive them. struct relay_effects says what these do. */
bool links_listen_as_relay(struct peer_links *links, const struct links_listener *listener,
                           const char *own_host, char address[ADDRESS_BYTES_MAX + 1]);
void links_stop_listening_as_relay(struct peer_links *links);
void links_dial_relay(struct peer_links *links, const struct links_listener *listener, const char *address);

/* Does nothing on a link that has ended, and ends one whose unsent bytes pass their bound. */
void link_send(struct peer_link *link, const Rg__PeerMessage *message);

struct link_counters link_read_counters(const struct peer_link *link);

/* Ends the link, after one try at writing what is unsent. */
void link_close(struct peer_link *link);

/* Reports the links that have ended, and returns whether there was one. Call it before the loop sleeps. */
bool links_close_ended(struct peer_links *links);

/* The memory is freed once the loop has run again. */
void links_close(struct peer_links *links);

#endif
