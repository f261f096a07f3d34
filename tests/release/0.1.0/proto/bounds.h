/* Every bound that both sides of the client socket know. */
#ifndef PROTO_BOUNDS_H
#define PROTO_BOUNDS_H

enum {
    PROTOCOL_VERSION = 1,
    PEER_PROTOCOL_VERSION = 1,

    TO_DAEMON_BYTES_MAX = 64 << 10,
    TO_CLIENT_BYTES_MAX = 16 << 20,
    PEER_BYTES_MAX = 17 << 20,

    NAME_BYTES_MAX = 128, /* of a group, a node or a backend */
    TEXT_BYTES_MAX = 512, /* of a reason, with its terminator */
    ADDRESS_BYTES_MAX = 260,
    NOTE_BYTES_MAX = 256, /* of an application's or a backend's words, with the terminator */
    GPU_BYTES_MAX = 32,   /* of a PCI address, with the terminator */
    MEMBERS_MAX = 65536,
    NODES_MAX = 16384,
    SPLITS_MAX = 16,
    CONFIG_PACKED_BYTES_MAX = 2048,

    TOKEN_BYTES = 16,
    KEY_BYTES_MAX = 80, /* a backend's, after the name of its subgroup */
    VALUE_BYTES_MAX = 1024,
    KEYS_PER_MEMBER_MAX = 4,

    HANDSHAKE_TIMEOUT_MS = 10000,
};

#endif
