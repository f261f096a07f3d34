/* The kernel makes and takes the connections by itself, so one timer that looks at them is enough. It runs
 * only while the listener is open, which is for a few timeouts after the latest order. */
#include "daemon/io/peer/prober.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <unistd.h>

#include "daemon/core/base.h"
#include "daemon/core/link_quality.h"
#include "daemon/io/peer/address.h"

enum {
    ORDERS_MAX = 8, /* under way at once, which bounds the descriptors */
    LOOK_MS = 20,
    ACCEPTS_PER_LOOK_MAX = 256,
    LISTENING_TIMEOUTS = 10,
};

struct probe_order {
    LIST_ENTRY(probe_order) link;
    Rg__Probe answer;
    uint32_t reached[PROBE_TARGETS_MAX], failed[PROBE_TARGETS_MAX];
    struct pollfd sockets[PROBE_TARGETS_MAX]; /* by target; the descriptor is -1 once the outcome is known */
    size_t target_count;
    uint64_t deadline_ms;
};

struct prober {
    uv_timer_t timer;
    prober_callback *answered;
    void *context;
    int listener; /* or -1 */
    struct address_text address;
    uint64_t listens_until_ms;
    LIST_HEAD(, probe_order) orders;
    size_t order_count;
};

struct prober *prober_open(uv_loop_t *loop, prober_callback *answered, void *context)
{
    struct prober *prober = allocate(1, sizeof *prober);
    *prober = (struct prober){.answered = answered, .context = context, .listener = -1};
    uv_timer_init(loop, &prober->timer);
    prober->timer.data = prober;
    return prober;
}

/* ---- Taking connections ---- */

static void open_listener(struct prober *prober, const char *own_host)
{
    struct addrinfo *address = address_parse_numeric(own_host, "0");
    if (!address)
        return;
    int fd = address_socket(address);
    struct sockaddr_storage bound = {0};
    socklen_t size = sizeof bound;
    if (fd >= 0 && bind(fd, address->ai_addr, address->ai_addrlen) == 0 && listen(fd, SOMAXCONN) == 0 &&
        getsockname(fd, (struct sockaddr *)&bound, &size) == 0) {
        prober->listener = fd;
        prober->address = address_describe((struct sockaddr *)&bound);
    } else if (fd >= 0) {
        close(fd);
    }
    freeaddrinfo(address);
}

static void close_listener(struct prober *prober)
{
    if (prober->listener >= 0)
        close(prober->listener);
    prober->listener = -1;
    prober->address = (struct address_text){0};
}

static void empty_backlog(const struct prober *prober)
{
    for (int count = 0; prober->listener >= 0 && count < ACCEPTS_PER_LOOK_MAX; count++) {
        int fd = accept4(prober->listener, NULL, NULL, SOCK_CLOEXEC);
        if (fd < 0)
            return;
        close(fd);
    }
}

/* ---- Making connections ---- */

/* Any other error, such as a lack of ports or memory, says nothing about the path. */
static bool is_about_the_path(int error)
{
    return error == ETIMEDOUT || error == ECONNREFUSED || error == EHOSTUNREACH || error == ENETUNREACH ||
           error == EACCES;
}

static void settle(struct probe_order *order, uint32_t target, int error)
{
    if (error == 0)
        order->reached[order->answer.n_reached++] = target;
    else if (is_about_the_path(error))
        order->failed[order->answer.n_failed++] = target;
    close(order->sockets[target].fd);
    order->sockets[target].fd = -1;
}

static void start_connection(struct probe_order *order, uint32_t target, const char *text)
{
    order->sockets[target] = (struct pollfd){.fd = -1, .events = POLLOUT};
    struct host_and_port parts;
    struct addrinfo *address =
        host_and_port_parse(text, &parts) ? address_parse_numeric(parts.host, parts.port) : NULL;
    if (!address)
        return;
    int fd = address_socket(address);
    order->sockets[target].fd = fd;
    if (fd >= 0 && connect(fd, address->ai_addr, address->ai_addrlen) != 0 && errno != EINPROGRESS)
        settle(order, target, errno);
    freeaddrinfo(address);
}

/* Returns whether every outcome is known. */
static bool look_at(struct probe_order *order, uint64_t now_ms)
{
    if (poll(order->sockets, order->target_count, 0) < 0)
        return false;
    bool is_done = true;
    for (uint32_t target = 0; target < order->target_count; target++) {
        const struct pollfd *socket = &order->sockets[target];
        if (socket->fd < 0)
            continue;
        int error = ETIMEDOUT;
        if (socket->revents)
            getsockopt(socket->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
        if (socket->revents || now_ms >= order->deadline_ms)
            settle(order, target, error);
        else
            is_done = false;
    }
    return is_done;
}

static void free_order(struct prober *prober, struct probe_order *order)
{
    for (size_t target = 0; target < order->target_count; target++)
        if (order->sockets[target].fd >= 0)
            close(order->sockets[target].fd);
    LIST_REMOVE(order, link);
    prober->order_count--;
    free(order);
}

static void on_timer(uv_timer_t *timer)
{
    struct prober *prober = timer->data;
    uint64_t now_ms = uv_now(timer->loop);
    empty_backlog(prober);
    for (struct probe_order *order = LIST_FIRST(&prober->orders), *next; order; order = next) {
        next = LIST_NEXT(order, link);
        if (!look_at(order, now_ms))
            continue;
        order->answer.address = prober->address.with_port;
        prober->answered(prober->context, &order->answer);
        free_order(prober, order);
    }
    if (prober->order_count == 0 && now_ms >= prober->listens_until_ms) {
        close_listener(prober);
        uv_timer_stop(timer);
    }
}

void prober_start(struct prober *prober, const char *own_host, const Rg__Probe *order, uint32_t timeout_ms)
{
    if (prober->order_count == ORDERS_MAX)
        return;
    if (prober->listener < 0)
        open_listener(prober, own_host);
    uv_update_time(prober->timer.loop);
    uint64_t now_ms = uv_now(prober->timer.loop);
    prober->listens_until_ms = now_ms + (uint64_t)LISTENING_TIMEOUTS * timeout_ms;

    struct probe_order *taken = allocate(1, sizeof *taken);
    rg__probe__init(&taken->answer);
    taken->answer.group = order->group;
    taken->answer.epoch = order->epoch;
    taken->answer.id = order->id;
    taken->answer.reached = taken->reached;
    taken->answer.failed = taken->failed;
    taken->target_count = order->n_targets;
    taken->deadline_ms = now_ms + timeout_ms;
    for (uint32_t target = 0; target < order->n_targets; target++)
        start_connection(taken, target, order->targets[target]);
    LIST_INSERT_HEAD(&prober->orders, taken, link);
    prober->order_count++;
    uv_timer_start(&prober->timer, on_timer, 1, LOOK_MS);
}

static void on_closed(uv_handle_t *handle)
{
    free(handle->data);
}

void prober_close(struct prober *prober)
{
    for (struct probe_order *order = LIST_FIRST(&prober->orders), *next; order; order = next) {
        next = LIST_NEXT(order, link);
        free_order(prober, order);
    }
    close_listener(prober);
    uv_close((uv_handle_t *)&prober->timer, on_closed);
}
