/* Dials again after each failed attempt or lost link, with exponential back-off, and logs each outage
 * once. */
#include "daemon/io/peer/dialler.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include <openssl/rand.h>

#include "daemon/core/base.h"
#include "daemon/io/log.h"
#include "proto/transitions.h"

enum {
    RETRY_MS_MIN = 10,
    STABLE_LINK_MS = 1000, /* a link that ends sooner leaves the back-off as it was */
};

enum dialler_state {
    DIALLER_BACKING_OFF, /* the timer runs until the next attempt */
    DIALLER_RESOLVING,   /* the voter's host name */
    DIALLER_CONNECTING,  /* a link is tried for each address and key in turn */
    DIALLER_CONNECTED,   /* its link is open */
    DIALLER_STOPPED,     /* it is freed once libuv has let go of the timer and any lookup */
};

/* A dialler stops when its voter leaves the list or moves, and when the daemon stops. */
static const state_set dialler_transitions[] = {
    /* The timer fires. */
    [DIALLER_BACKING_OFF] = TO(DIALLER_RESOLVING) | TO(DIALLER_STOPPED),
    /* There are addresses, or none. */
    [DIALLER_RESOLVING] = TO(DIALLER_CONNECTING) | TO(DIALLER_BACKING_OFF) | TO(DIALLER_STOPPED),
    /* A link opens, or the last one fails. */
    [DIALLER_CONNECTING] = TO(DIALLER_CONNECTED) | TO(DIALLER_BACKING_OFF) | TO(DIALLER_STOPPED),
    /* The link ends. */
    [DIALLER_CONNECTED] = TO(DIALLER_BACKING_OFF) | TO(DIALLER_STOPPED),
    [DIALLER_STOPPED] = FINAL_STATE,
};

struct peer_dialler {
    enum dialler_state state;
    struct link_set *set;
    struct voter voter;
    struct link_origin origin;
    uv_timer_t timer;
    uv_getaddrinfo_t lookup;
    int references;                  /* the timer, and a lookup under way */
    uint32_t retry_ms, retry_ms_max; /* the next back-off, before jitter, and where it stops growing */

    struct addrinfo *addresses;     /* of this attempt */
    const struct addrinfo *address; /* the one being tried */
    struct link_fault fault;        /* the most telling of this attempt */
    unsigned logged_kinds;          /* of fault in this outage, a bit for each */

    struct peer_link *link; /* open or being tried; or NULL */
    uint64_t opened_ms;
};

static void set_state(struct peer_dialler *dialler, enum dialler_state next)
{
    assert(TRANSITION_IS_ALLOWED(dialler_transitions, dialler->state, next));
    dialler->state = next;
}

static void on_back_off_over(uv_timer_t *timer);

static void forget_addresses(struct peer_dialler *dialler)
{
    uv_freeaddrinfo(dialler->addresses);
    dialler->addresses = NULL;
}

/* The jitter keeps all the nodes that lost a voter together from dialling it together. */
static void back_off(struct peer_dialler *dialler)
{
    set_state(dialler, DIALLER_BACKING_OFF);
    uint32_t limit_ms = MIN(dialler->retry_ms, dialler->retry_ms_max);
    uint32_t random = 0;
    RAND_bytes((unsigned char *)&random, sizeof random);
    uint32_t jitter_ms = random % (limit_ms / 2 + 1);
    uv_timer_start(&dialler->timer, on_back_off_over, limit_ms - jitter_ms, 0);
    dialler->retry_ms = limit_ms > UINT32_MAX / 2 ? limit_ms : 2 * limit_ms;
}

static void note_fault(struct peer_dialler *dialler, struct link_fault fault)
{
    if (fault.kind > dialler->fault.kind)
        dialler->fault = fault;
}

static void fail_attempt(struct peer_dialler *dialler)
{
    /* A host that is down refuses at one time and is silent at another, which is still one outage. */
    enum link_fault_kind kind = dialler->fault.kind == FAULT_SILENT ? FAULT_BROKEN : dialler->fault.kind;
    unsigned kind_bit = 1U << kind;
    if (!(dialler->logged_kinds & kind_bit))
        log_line(LOG_LEVEL_WARNING, "cannot reach voter %s at %s: %s (still trying)", dialler->voter.name,
                 dialler->voter.address, dialler->fault.cause);
    dialler->logged_kinds |= kind_bit;
    forget_addresses(dialler);
    back_off(dialler);
}

static bool start_link(struct peer_dialler *dialler)
{
    const struct addrinfo *address = dialler->address;
    int fd = address_socket(address);
    if (fd < 0 || (connect(fd, address->ai_addr, address->ai_addrlen) != 0 && errno != EINPROGRESS)) {
        note_fault(dialler, fault_of(FAULT_BROKEN, "%m"));
        if (fd >= 0)
            close(fd);
        return false;
    }
    dialler->link = link_start(dialler->set, &dialler->set->listener, fd, address->ai_addr, &dialler->origin);
    if (!dialler->link)
        note_fault(dialler, fault_of(FAULT_BROKEN, "out of memory"));
    return dialler->link != NULL;
}

/* Starts a link, with the first key, to this address or to the first later one that allows it. */
static void try_from(struct peer_dialler *dialler, const struct addrinfo *address)
{
    dialler->origin.key = 0;
    for (dialler->address = address; dialler->address; dialler->address = dialler->address->ai_next)
        if (start_link(dialler))
            return;
    fail_attempt(dialler);
}

static void on_link_opened(void *context)
{
    struct peer_dialler *dialler = context;
    if (dialler->logged_kinds)
        log_line(LOG_LEVEL_INFO, "reached voter %s at %s", dialler->voter.name, dialler->voter.address);
    dialler->logged_kinds = 0;
    set_state(dialler, DIALLER_CONNECTED);
    dialler->opened_ms = uv_now(dialler->set->loop);
    forget_addresses(dialler);
}

static void on_link_ended(void *context, const struct link_fault *fault)
{
    struct peer_dialler *dialler = context;
    dialler->link = NULL;
    if (dialler->state == DIALLER_CONNECTED) {
        if (uv_now(dialler->set->loop) - dialler->opened_ms >= STABLE_LINK_MS)
            dialler->retry_ms = RETRY_MS_MIN;
        back_off(dialler);
        return;
    }
    bool has_another_key = dialler->origin.key + 1 < dialler->set->tls.key_count;
    if (fault->kind == FAULT_WRONG_KEY && has_another_key) {
        dialler->origin.key++;
        if (start_link(dialler))
            return;
    } else {
        note_fault(dialler, *fault);
    }
    try_from(dialler, dialler->address->ai_next);
}

static void try_addresses(struct peer_dialler *dialler)
{
    set_state(dialler, DIALLER_CONNECTING);
    try_from(dialler, dialler->addresses);
}

static void drop_reference(struct peer_dialler *dialler)
{
    dialler->references--;
    if (dialler->references > 0)
        return;
    forget_addresses(dialler);
    free(dialler);
}

static void on_resolved(uv_getaddrinfo_t *lookup, int status, struct addrinfo *addresses)
{
    struct peer_dialler *dialler = lookup->data;
    dialler->addresses = addresses;
    if (dialler->state != DIALLER_STOPPED) {
        if (status < 0) {
            note_fault(dialler, fault_of(FAULT_BROKEN, "its name does not resolve: %s", uv_strerror(status)));
            fail_attempt(dialler);
        } else {
            try_addresses(dialler);
        }
    }
    drop_reference(dialler);
}

static void on_back_off_over(uv_timer_t *timer)
{
    struct peer_dialler *dialler = timer->data;
    set_state(dialler, DIALLER_RESOLVING);
    dialler->fault.kind = FAULT_NONE;
    struct host_and_port parts;
    if (!host_and_port_parse(dialler->voter.address, &parts)) {
        note_fault(dialler, fault_of(FAULT_BROKEN, "that is not HOST:PORT"));
        fail_attempt(dialler);
        return;
    }
    /* A numeric address needs no lookup, so it never queues behind a slow one. */
    struct addrinfo hints = {.ai_flags = AI_NUMERICSERV | AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
    struct addrinfo *found;
    if (getaddrinfo(parts.host, parts.port, &hints, &found) == 0) {
        dialler->addresses = found;
        try_addresses(dialler);
        return;
    }
    hints.ai_flags = AI_NUMERICSERV;
    dialler->references++;
    int failure =
        uv_getaddrinfo(dialler->set->loop, &dialler->lookup, on_resolved, parts.host, parts.port, &hints);
    if (failure)
        on_resolved(&dialler->lookup, failure, NULL);
}

struct peer_dialler *dialler_start(struct link_set *set, const struct voter *voter, uint32_t retry_ms_max)
{
    struct peer_dialler *dialler = allocate(1, sizeof *dialler);
    *dialler = (struct peer_dialler){
        .state = DIALLER_BACKING_OFF,
        .set = set,
        .voter = *voter,
        .origin = {.voter = dialler->voter.name,
                   .context = dialler,
                   .opened = on_link_opened,
                   .ended = on_link_ended},
        .references = 1,
        .retry_ms = RETRY_MS_MIN,
        .retry_ms_max = MAX(retry_ms_max, RETRY_MS_MIN),
    };
    uv_timer_init(set->loop, &dialler->timer);
    dialler->timer.data = dialler;
    dialler->lookup.data = dialler;
    uv_timer_start(&dialler->timer, on_back_off_over, 0, 0);
    return dialler;
}

const struct voter *dialler_voter(const struct peer_dialler *dialler)
{
    return &dialler->voter;
}

static void on_timer_closed(uv_handle_t *handle)
{
    drop_reference(handle->data);
}

void dialler_stop(struct peer_dialler *dialler)
{
    bool is_resolving = dialler->state == DIALLER_RESOLVING;
    set_state(dialler, DIALLER_STOPPED);
    if (dialler->link)
        link_disown(dialler->link);
    if (is_resolving)
        uv_cancel((uv_req_t *)&dialler->lookup);
    uv_close((uv_handle_t *)&dialler->timer, on_timer_closed);
}
