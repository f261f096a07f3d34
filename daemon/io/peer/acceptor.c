/* Anyone can connect to these sockets, so the links that have not yet shown the key are limited in number,
 * and the oldest make way for new ones. */
#include "daemon/io/peer/acceptor.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/core/base.h"
#include "daemon/io/descriptors.h"
#include "daemon/io/log.h"

enum { RETRY_MS = 100, FAILURE_QUIET_MS = 60000, ACCEPTS_PER_TURN_MAX = 32, UNAUTHENTICATED_MAX = 512 };

/* One listening socket. */
struct acceptor_port {
    struct link_set *set;
    const struct links_listener *listener;
    int fd;
    uv_poll_t poll;
    uv_timer_t retry;        /* runs while accepting fails for want of descriptors or memory */
    int closing_handles;     /* the port is freed when libuv has let go of the last */
    uint64_t quiet_until_ms; /* a failure before then is not logged */
    size_t unauthenticated_max;
};

static void on_readable(uv_poll_t *poll, int status, int events);

static void on_retry(uv_timer_t *timer)
{
    struct acceptor_port *port = timer->data;
    uv_poll_start(&port->poll, UV_READABLE, on_readable);
}

/* The socket stays readable, so without a pause the loop would spin. */
static void pause_accepting(struct acceptor_port *port)
{
    uint64_t now_ms = uv_now(port->set->loop);
    if (now_ms >= port->quiet_until_ms)
        log_line(LOG_LEVEL_ERROR, "cannot accept other daemons for now: %m");
    port->quiet_until_ms = now_ms + FAILURE_QUIET_MS;
    uv_poll_stop(&port->poll);
    uv_timer_start(&port->retry, on_retry, RETRY_MS, 0);
}

static void on_readable(uv_poll_t *poll, int status, int events)
{
    struct acceptor_port *port = poll->data;
    /* Few enough that each is read, on the next turn, before it can be shed. */
    for (size_t count = 0; count < ACCEPTS_PER_TURN_MAX && count <= port->unauthenticated_max / 4; count++) {
        struct sockaddr_storage peer;
        int fd = accept4(port->fd, (struct sockaddr *)&peer, &(socklen_t){sizeof peer},
                         SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd >= 0 && descriptor_is_in_margin(fd, LEFT_BY_PEERS)) {
            close(fd);
            fd = -1;
            errno = EMFILE;
        }
        if (fd < 0) {
            if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED)
                pause_accepting(port);
            return;
        }
        if (port->set->unauthenticated_count >= port->unauthenticated_max)
            link_set_shed_unauthenticated(port->set);
        link_start(port->set, port->listener, fd, (struct sockaddr *)&peer, NULL);
    }
}

/* Unauthenticated links get a quarter of the descriptors at most. */
static size_t unauthenticated_max(void)
{
    size_t quarter = descriptors_limit() / 4;
    return quarter < UNAUTHENTICATED_MAX ? quarter + 1 : UNAUTHENTICATED_MAX;
}

/* Returns 0 or an errno value. */
static int open_port(struct peer_acceptor *acceptor, struct link_set *set, const struct addrinfo *address)
{
    int fd = address_socket(address);
    if (fd < 0)
        return errno;
    address_allow_ipv4_too(fd, address);
    struct acceptor_port *port = allocate(1, sizeof *port);
    if (bind(fd, address->ai_addr, address->ai_addrlen) != 0 || listen(fd, SOMAXCONN) != 0 ||
        uv_poll_init(set->loop, &port->poll, fd) != 0) {
        int cause = errno;
        free(port);
        close(fd);
        return cause;
    }
    port->set = set;
    port->listener = acceptor->listener;
    port->fd = fd;
    port->unauthenticated_max = unauthenticated_max();
    uv_timer_init(set->loop, &port->retry);
    port->poll.data = port;
    port->retry.data = port;
    uv_poll_start(&port->poll, UV_READABLE, on_readable);
    acceptor->ports[acceptor->count++] = port;
    return 0;
}

/* /etc/hosts may list an address twice. */
static bool is_repeat(const struct addrinfo *first, const struct addrinfo *address)
{
    for (; first != address; first = first->ai_next)
        if (first->ai_addrlen == address->ai_addrlen &&
            memcmp(first->ai_addr, address->ai_addr, address->ai_addrlen) == 0)
            return true;
    return false;
}

/* Returns what went wrong, or NULL. Addresses that this machine lacks are skipped, unless it lacks all. */
static const char *open_ports(struct peer_acceptor *acceptor, struct link_set *set,
                              const struct addrinfo *first)
{
    int cause = EADDRNOTAVAIL;
    for (const struct addrinfo *at = first; at && acceptor->count < ACCEPTOR_PORTS_MAX; at = at->ai_next) {
        if (is_repeat(first, at))
            continue;
        cause = open_port(acceptor, set, at);
        if (cause && cause != EADDRNOTAVAIL && cause != EAFNOSUPPORT)
            return strerror(cause);
    }
    return acceptor->count > 0 ? NULL : strerror(cause);
}

bool acceptor_open(struct peer_acceptor *acceptor, struct link_set *set, const char *address,
                   char error[TEXT_BYTES_MAX])
{
    acceptor->listener = &set->listener;
    struct addrinfo *found;
    const char *fault = address_resolve(address, &found);
    if (!fault) {
        fault = open_ports(acceptor, set, found);
        freeaddrinfo(found);
    }
    if (fault)
        snprintf(error, TEXT_BYTES_MAX, "cannot listen on %s: %s", address, fault);
    return !fault;
}

bool acceptor_open_any_port(struct peer_acceptor *acceptor, struct link_set *set,
                            const struct links_listener *listener, const char *host,
                            struct address_text *bound)
{
    struct addrinfo *address = address_parse_numeric(host, "0");
    if (!address)
        return false;
    acceptor->listener = listener;
    int failure = open_port(acceptor, set, address);
    freeaddrinfo(address);
    if (failure)
        return false;

    struct sockaddr_storage own = {0};
    if (getsockname(acceptor->ports[0]->fd, (struct sockaddr *)&own, &(socklen_t){sizeof own}) != 0) {
        acceptor_close(acceptor);
        return false;
    }
    *bound = address_describe((struct sockaddr *)&own);
    return true;
}

static void on_handle_closed(uv_handle_t *handle)
{
    struct acceptor_port *port = handle->data;
    if (--port->closing_handles == 0)
        free(port);
}

void acceptor_close(struct peer_acceptor *acceptor)
{
    while (acceptor->count > 0) {
        struct acceptor_port *port = acceptor->ports[--acceptor->count];
        port->closing_handles = 2;
        uv_close((uv_handle_t *)&port->retry, on_handle_closed);
        uv_close((uv_handle_t *)&port->poll, on_handle_closed);
        close(port->fd);
    }
}
