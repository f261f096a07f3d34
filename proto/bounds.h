/* The versions and limits that clients and daemons must agree on. */
#ifndef PROTO_BOUNDS_H
#define PROTO_BOUNDS_H

enum {
    PROTOCOL_VERSION = 1,      /* between a client and its daemon */
    PEER_PROTOCOL_VERSION = 1, /* between daemons */
    PROTOCOL_REVISION = 1, /* rises when a client may send something that an earlier daemon would refuse */

    /* The size of one packed message. */
    TO_DAEMON_BYTES_MAX = 64 << 10,
    TO_CLIENT_BYTES_MAX = 16 << 20,
    PEER_BYTES_MAX = 17 << 20, /* room for the largest message to a client, and what is wrapped around it */

    /* Text. */
    NAME_BYTES_MAX = 128,    /* of a group, a node or a backend, without the terminator */
    TEXT_BYTES_MAX = 512,    /* of a reason or an error, with the terminator */
    ADDRESS_BYTES_MAX = 260, /* of HOST:PORT, without the terminator */
    NOTE_BYTES_MAX = 256,    /* of an application's or a backend's words, with the terminator */
    GPU_BYTES_MAX = 32,      /* of a PCI address, with the terminator */

    MEMBERS_MAX = 65536,            /* in one group */
    NODES_MAX = 16384,              /* in one cluster */
    BRANCH_NODES_MAX = 64,          /* in one branch of a tree of votes, so that each has a bit of a uint64 */
    SPLITS_MAX = 16,                /* of one group */
    CONFIG_PACKED_BYTES_MAX = 2048, /* of a backend's configuration, as a shrink carries it */

    TOKEN_BYTES = 16, /* of the secret that a view's members share */

    /* The store through which a view's members meet. */
    KEY_BYTES_MAX = 80, /* a backend's key, after a prefix that names its subgroup */
    VALUE_BYTES_MAX = 1024,
    KEYS_PER_MEMBER_MAX = 4, /* in a build, for each of the member's communicators */
    ROUND_PUTS_MAX = 4096,   /* of one member in one round */
    ROUND_GETS_MAX = 1024,   /* of one member that wait at once */

    HANDSHAKE_TIMEOUT_MS = 10000, /* from a connection to its hello */
};

#endif
