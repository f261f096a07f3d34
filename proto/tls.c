/* There are no certificates. A dialler names a key by its id, and each end proves by the handshake that it
 * holds that key. The key file may hold two keys, so that a cluster can change its key while it runs. */
#include "proto/tls.h"

#include <string.h>

#include <openssl/err.h>
#include <openssl/hmac.h>

#define CIPHER_SUITE "TLS_AES_256_GCM_SHA384"
#define CIPHER_SUITE_CODE ((const unsigned char *)"\x13\x02")
#define KEY_ID_LABEL "regroup key id 1"
#define SECRET_LABEL "regroup tls psk 1"

const char *tls_failure(void)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());
    return reason ? reason : "unknown cause";
}

/* The file's key is used for nothing else, so an id says nothing about the secret that TLS gets. */
static bool derive(const uint8_t *key, const char *label, uint8_t *out, size_t size)
{
    uint8_t digest[EVP_MAX_MD_SIZE];
    if (!HMAC(EVP_sha256(), key, CLUSTER_KEY_BYTES, (const uint8_t *)label, strlen(label), digest, NULL))
        return false;
    memcpy(out, digest, size);
    explicit_bzero(digest, sizeof digest);
    return true;
}

static bool add_key(struct tls *tls, const uint8_t *key, char *error)
{
    size_t i = tls->key_count++;
    if (derive(key, KEY_ID_LABEL, tls->ids[i], KEY_ID_BYTES) &&
        derive(key, SECRET_LABEL, tls->keys[i], CLUSTER_KEY_BYTES))
        return true;
    snprintf(error, TEXT_BYTES_MAX, "OpenSSL cannot compute HMAC-SHA256: %s", tls_failure());
    return false;
}

static bool load_keys(struct tls *tls, const char *path, char *error)
{
    struct key_file file;
    bool loaded = key_file_read(path, &file, error);
    for (size_t i = 0; loaded && i < file.count; i++)
        loaded = add_key(tls, file.keys[i], error);
    explicit_bzero(&file, sizeof file);
    return loaded;
}

/* OpenSSL takes a pre-shared key in the form of a session to resume. */
static SSL_SESSION *wrap_key(SSL *ssl, const uint8_t *key)
{
    SSL_SESSION *wrapped = SSL_SESSION_new();
    const SSL_CIPHER *cipher = SSL_CIPHER_find(ssl, CIPHER_SUITE_CODE);
    if (wrapped && cipher && SSL_SESSION_set1_master_key(wrapped, key, CLUSTER_KEY_BYTES) &&
        SSL_SESSION_set_cipher(wrapped, cipher) && SSL_SESSION_set_protocol_version(wrapped, TLS1_3_VERSION))
        return wrapped;
    SSL_SESSION_free(wrapped);
    return NULL;
}

/* The identity is the id of the offered key, then that of the key to be tried next, if there is one. */
static int offer_key(SSL *ssl, const EVP_MD *digest, const unsigned char **identity, size_t *size,
                     SSL_SESSION **wrapped)
{
    const struct tls_session *session = SSL_get_app_data(ssl);
    const struct tls *tls = session->tls;
    size_t key = session->key < tls->key_count ? session->key : 0; /* a reload may have taken it away */
    *identity = (const unsigned char *)tls->ids + key * KEY_ID_BYTES;
    *size = (tls->key_count - key) * KEY_ID_BYTES;
    *wrapped = wrap_key(ssl, tls->keys[key]);
    return *wrapped != NULL;
}

static const uint8_t *key_with_id(const struct tls *tls, const uint8_t *id)
{
    for (size_t i = 0; i < tls->key_count; i++)
        if (memcmp(id, tls->ids[i], KEY_ID_BYTES) == 0)
            return tls->keys[i];
    return NULL;
}

/* With no key found the handshake fails by itself, since there is no certificate to fall back on. */
static int find_key(SSL *ssl, const unsigned char *identity, size_t size, SSL_SESSION **wrapped)
{
    struct tls_session *session = SSL_get_app_data(ssl);
    const uint8_t *key = size >= KEY_ID_BYTES ? key_with_id(session->tls, identity) : NULL;
    bool is_next_known = size >= 2 * KEY_ID_BYTES && key_with_id(session->tls, identity + KEY_ID_BYTES);
    if (!key) {
        session->offer = is_next_known ? KEY_OFFER_NEXT_KNOWN : KEY_OFFER_UNKNOWN;
        *wrapped = NULL;
        return true;
    }
    session->offer = KEY_OFFER_KNOWN;
    *wrapped = wrap_key(ssl, key);
    return *wrapped != NULL;
}

/* Without tickets and early data, every link does a full exchange with the key file's current keys. */
static bool configure(SSL_CTX *context)
{
    SSL_CTX_set_psk_use_session_callback(context, offer_key);
    SSL_CTX_set_psk_find_session_callback(context, find_key);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_options(context, SSL_OP_NO_TICKET);
    SSL_CTX_clear_options(context, SSL_OP_ALLOW_NO_DHE_KEX | SSL_OP_ENABLE_MIDDLEBOX_COMPAT);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                                  SSL_MODE_RELEASE_BUFFERS);
    return SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) &&
           SSL_CTX_set_max_proto_version(context, TLS1_3_VERSION) &&
           SSL_CTX_set_ciphersuites(context, CIPHER_SUITE) && SSL_CTX_set_num_tickets(context, 0) &&
           SSL_CTX_set_max_early_data(context, 0) && SSL_CTX_set_recv_max_early_data(context, 0);
}

bool tls_init(struct tls *tls, const char *key_file, char error[TEXT_BYTES_MAX])
{
    *tls = (struct tls){0};
    if (!load_keys(tls, key_file, error))
        return false;
    tls->context = SSL_CTX_new(TLS_method());
    if (tls->context && configure(tls->context))
        return true;
    snprintf(error, TEXT_BYTES_MAX, "OpenSSL cannot set up TLS 1.3: %s", tls_failure());
    return false;
}

bool tls_reload_keys(struct tls *tls, const char *key_file, char error[TEXT_BYTES_MAX])
{
    struct tls fresh = {.context = tls->context};
    bool loaded = load_keys(&fresh, key_file, error);
    if (loaded)
        *tls = fresh;
    explicit_bzero(&fresh, sizeof fresh);
    return loaded;
}

void tls_free(struct tls *tls)
{
    SSL_CTX_free(tls->context);
    explicit_bzero(tls, sizeof *tls);
}

bool tls_session_init(struct tls_session *session, const struct tls *tls, int fd, bool dials, size_t key)
{
    *session = (struct tls_session){.ssl = SSL_new(tls->context), .tls = tls, .key = key};
    if (!session->ssl)
        return false;
    SSL_set_bio(session->ssl, BIO_new(BIO_s_mem()), BIO_new_socket(fd, BIO_NOCLOSE));
    /* No certificate is trusted, so a server that shows one in place of the key is refused. */
    SSL_set_verify(session->ssl, dials ? SSL_VERIFY_PEER : SSL_VERIFY_NONE, NULL);
    if (dials)
        SSL_set_connect_state(session->ssl);
    else
        SSL_set_accept_state(session->ssl);
    return SSL_get_rbio(session->ssl) && SSL_get_wbio(session->ssl) &&
           SSL_set_app_data(session->ssl, session);
}

bool tls_session_feed(struct tls_session *session, const void *bytes, size_t size)
{
    return BIO_write(SSL_get_rbio(session->ssl), bytes, (int)size) == (int)size;
}

bool tls_session_has_input(const struct tls_session *session)
{
    return BIO_ctrl_pending(SSL_get_rbio(session->ssl)) > 0 || SSL_has_pending(session->ssl);
}

void tls_session_free(struct tls_session *session)
{
    SSL_free(session->ssl);
}

bool tls_session_blames_key(const struct tls_session *session)
{
    int reason = ERR_GET_REASON(ERR_peek_error());
    if (SSL_is_server(session->ssl))
        return session->offer == KEY_OFFER_UNKNOWN || session->offer == KEY_OFFER_NEXT_KNOWN ||
               reason == SSL_R_BINDER_DOES_NOT_VERIFY;
    /* A dialler has only the other end's alert to go by. */
    return reason == SSL_R_SSLV3_ALERT_HANDSHAKE_FAILURE || reason == SSL_R_TLSV1_ALERT_DECRYPT_ERROR ||
           reason == SSL_R_TLSV13_ALERT_MISSING_EXTENSION;
}
