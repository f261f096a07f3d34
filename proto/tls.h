/* TLS 1.3 with the cluster's key as an external pre-shared key (RFC 8446, 2.2), and an ephemeral exchange. */
#ifndef PROTO_TLS_H
#define PROTO_TLS_H

#include <openssl/ssl.h>

#include "proto/key_file.h"

enum { KEY_ID_BYTES = 16 };

struct tls {
    SSL_CTX *context;
    size_t key_count;
    uint8_t keys[CLUSTER_KEYS_MAX][CLUSTER_KEY_BYTES]; /* derived from the file's */
    uint8_t ids[CLUSTER_KEYS_MAX][KEY_ID_BYTES];       /* likewise, and sent in the clear */
};

/* What an accepting end makes of the key that it is offered. */
enum tls_key_offer {
    KEY_OFFER_NONE,
    KEY_OFFER_KNOWN,
    KEY_OFFER_UNKNOWN,
    KEY_OFFER_NEXT_KNOWN, /* unknown, but the dialler will come back with one that is known */
};

/* Must not move while it is in use. */
struct tls_session {
    SSL *ssl;
    const struct tls *tls;
    size_t key;               /* which one a dialler offers */
    enum tls_key_offer offer; /* only at an accepting end */
};

/* Call tls_free whether or not this succeeds. */
bool tls_init(struct tls *tls, const char *key_file, char error[TEXT_BYTES_MAX]);
void tls_free(struct tls *tls);

/* For the handshakes from now on. On failure the old keys stay. */
bool tls_reload_keys(struct tls *tls, const char *key_file, char error[TEXT_BYTES_MAX]);

/* The session writes to fd itself, and reads only what tls_session_feed gives it. */
bool tls_session_init(struct tls_session *session, const struct tls *tls, int fd, bool dials, size_t key);
bool tls_session_feed(struct tls_session *session, const void *bytes, size_t size);
bool tls_session_has_input(const struct tls_session *session); /* fed, and not yet read */
void tls_session_free(struct tls_session *session);

/* After a failed handshake: whether the other end holds another key. */
bool tls_session_blames_key(const struct tls_session *session);

/* The cause of OpenSSL's latest failure. */
const char *tls_failure(void);

#endif
