/* A log that the voters agree on, by Raft. Entries, snapshots and the voters' own messages are opaque
 * outside. Nothing here does I/O, except through the disk that it is given. */
#ifndef DAEMON_CONSENSUS_CONSENSUS_H
#define DAEMON_CONSENSUS_CONSENSUS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "daemon/core/voters.h"

enum {
    CONSENSUS_ENTRY_BYTES_MAX = TO_CLIENT_BYTES_MAX + (4 << 10), /* any view that a member can be sent */
    CONSENSUS_MESSAGE_BYTES_MAX =
        CONSENSUS_ENTRY_BYTES_MAX + (4 << 10), /* the most that send is given at once */
};

/* These are called only from advance. They may call propose, but nothing else of the consensus. */
struct consensus_listener {
    void *context;
    /* Each committed entry, once and in order. */
    void (*committed)(void *context, const uint8_t *entry, size_t size);
    /* A term above 0: this daemon leads, and every entry of earlier terms has been delivered.
     * 0: it no longer does, and the fate of its uncommitted entries is unknown. */
    void (*leading)(void *context, uint64_t term);
    /* The state after the entries delivered so far. The caller frees it. */
    uint8_t *(*snapshot)(void *context, size_t *size);
    /* Replaces the state. Never while leading. */
    void (*restore)(void *context, const uint8_t *snapshot, size_t size);
    /* The message may be lost, but is neither repeated nor damaged. */
    void (*send)(void *context, const char *node, const uint8_t *message, size_t size);
    /* The end of a replace. failure is NULL on success. */
    void (*replaced)(void *context, const char *failure);
    /* Something for the operator. Each condition is told once, when it begins. */
    void (*notice)(void *context, bool is_trouble, const char *text);

    /* These two are called only with replace_after_ms. */

    /* While leading: how many daemons that are in neither list could become voters, and the best if any. */
    size_t (*find_candidates)(void *context, const struct voters *present, const struct voters *shunned,
                              struct voter *best);
    /* Whether another daemon has ever told this one of a cluster's voters. */
    bool (*has_heard_of_cluster)(void *context);
};

struct consensus {
    /* Only while leading. Copies the entry. It commits unless the lead is lost. */
    void (*propose)(struct consensus *self, const uint8_t *entry, size_t size);
    /* Copies a message from another daemon, for the next advance. */
    void (*receive)(struct consensus *self, const char *node, const uint8_t *message, size_t size);
    /* That daemon's host has ended the link by which its messages came, so it has probably stopped. */
    void (*reset)(struct consensus *self, const char *node);
    /* Only while leading, and one at a time. The new voter may have the old one's name. */
    void (*replace)(struct consensus *self, const char *old_name, const struct voter *replacement);
    /* Only while leading. Tries for one election timeout to make that voter the leader, and holds proposals
     * back meanwhile. Does nothing if it is no other voter or is silent, or while an earlier try goes on. */
    void (*hand_over)(struct consensus *self, const char *voter);
    /* Does whatever is due, and returns when to call again at the latest. Also call it after propose,
     * receive, reset, replace and hand_over, and whenever the disk has finished something. */
    uint64_t (*advance)(struct consensus *self, uint64_t now_us, const struct consensus_listener *listener);
    /* Whom to keep links to, a voter that is being added included. Before a cluster exists, the initial
     * voters. */
    const struct voters *(*voters)(struct consensus *self);
    /* The cluster's random id, or 0 until this daemon belongs to one. */
    uint64_t (*cluster)(struct consensus *self);
    void (*destroy)(struct consensus *self);
};

struct consensus_settings {
    const char *node;
    /* The initial voters, used only while the disk holds no cluster. A daemon that is not among them waits to
     * be added. */
    struct voters initial_voters;
    uint32_t election_timeout_ms;
    uint32_t snapshot_entries; /* between snapshots; 0 for the default */
    uint32_t replace_after_ms; /* of silence, until the leader replaces a voter unasked; 0 for never */
    uint64_t seed;             /* random: the only source of randomness, also for a new identity */
};

struct disk;

/* Reads the disk, which must outlive the result. On failure it returns NULL, says why, and has changed
 * nothing. */
struct consensus *consensus_open(const struct consensus_settings *settings, struct disk *disk,
                                 char error[TEXT_BYTES_MAX]);

#endif
