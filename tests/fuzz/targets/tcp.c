/* Whatever arrives at the TCP backend's listener: hellos, then headers and data. Only a connection that has
 * shown a view's token gets a link, a receive succeeds only on the expected header, and no descriptor is
 * lost.
 *
 * The listener is a Unix socket, whose bytes arrive at once, so a run can be repeated. This rank only
 * receives, so no input can make it dial. */
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <regroup/tcp.h>

#include "client/backends/tcp/transfer.h"
#include "tests/fuzz/engine/script.h"

/* The verbs of a script. */
enum {
    SEND,    /* a dialer sends the payload, and connects first if it has to */
    HANG_UP, /* a dialer closes its sending side */
    FLOOD,   /* so many connections arrive that never send */
    RECEIVE, /* this rank receives one message */
    SHRINK,  /* this rank moves to a view with one rank less */
};

enum { DIALERS = 8, RANKS = 6, FLOOD_MAX = 80, TURNS_MAX = 8, STEP_NUMBER = 7, DATA_BYTES_MAX = 16 };

/* The other end of a connection. */
struct tcp_dialer {
    int fd;                         /* -1 until it first sends */
    uint8_t sent[SCRIPT_BYTES_MAX]; /* all that it has sent */
    size_t sent_size;
    size_t received_size; /* how much of what follows its hello this rank has received */
};

static struct tcp_mesh *mesh;
static struct sockaddr_un address; /* of the listener */
static socklen_t address_size;
static int ready_fd; /* always readable, so that no poll blocks */
static int turns;    /* of the current receive */
static int flood[FLOOD_MAX];
static int flood_size;
static struct tcp_dialer dialers[DIALERS];

/* A wait ends after a few turns, none of which blocks. */
regroup_result __wrap_regroup_operation_check(const regroup_view *view)
{
    turns++;
    if (turns > TURNS_MAX)
        return regroup_fail(REGROUP_INTERRUPTED, "nothing more comes");
    return REGROUP_OK;
}

void __wrap_regroup_operation_mismatch(const regroup_view *view, const char *reason)
{
}

int __wrap_regroup_operation_fd(const regroup_view *view)
{
    return ready_fd;
}

int __wrap_regroup_operation_poll_ms(const regroup_view *view)
{
    return 0;
}

/* Bound to an abstract address that the kernel picks, by which dialer_of knows it. */
static int bound_socket(void)
{
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    REQUIRE(fd >= 0 && bind(fd, (void *)&(sa_family_t){AF_UNIX}, sizeof(sa_family_t)) == 0);
    return fd;
}

static int dial(void)
{
    int fd = bound_socket();
    REQUIRE(connect(fd, (void *)&address, address_size) == 0);
    return fd;
}

/* The dialer at the other end of a link, or NULL. */
static struct tcp_dialer *dialer_of(int link)
{
    struct sockaddr_un theirs = {0};
    REQUIRE(getpeername(link, (void *)&theirs, &(socklen_t){sizeof theirs}) == 0);
    for (struct tcp_dialer *dialer = dialers; dialer < dialers + DIALERS; dialer++) {
        struct sockaddr_un own = {0};
        if (dialer->fd >= 0 && getsockname(dialer->fd, (void *)&own, &(socklen_t){sizeof own}) == 0 &&
            memcmp(&own, &theirs, sizeof own) == 0)
            return dialer;
    }
    return NULL;
}

static void check_link(int rank, int kind)
{
    int link = tcp_mesh_links_to(mesh, rank)->accepted[kind];
    if (link < 0)
        return;
    const struct tcp_dialer *dialer = dialer_of(link);
    struct tcp_hello hello;
    REQUIRE(dialer && dialer->sent_size >= sizeof hello);
    memcpy(&hello, dialer->sent, sizeof hello);
    REQUIRE(hello.magic == TCP_MAGIC && memcmp(hello.token, mesh->listener.token, sizeof hello.token) == 0);
    REQUIRE(hello.rank == (uint32_t)rank && hello.link_kind == (uint32_t)kind);
}

static void check_links(void)
{
    REQUIRE(mesh->listener.handshake_count <= TCP_HANDSHAKES_MAX);
    for (int rank = 0; rank < mesh->size; rank++) {
        for (int kind = 0; kind < TCP_LINK_KINDS; kind++)
            check_link(rank, kind);
    }
}

static void send_payload(struct tcp_dialer *dialer, const struct step *step)
{
    if (dialer->fd < 0)
        dialer->fd = dial();
    ssize_t sent = send(dialer->fd, step->payload, step->size, MSG_NOSIGNAL);
    if (sent <= 0)
        return;
    if (dialer->sent_size + sent <= sizeof dialer->sent)
        memcpy(dialer->sent + dialer->sent_size, step->payload, sent);
    dialer->sent_size += sent;
}

static struct tcp_call call_of(const struct step *step)
{
    return (struct tcp_call){.step = STEP_NUMBER,
                             .kind = TCP_ALLREDUCE + step_number(step, 0) % TCP_MESSAGE,
                             .count = step_number(step, 1) % (DATA_BYTES_MAX + 1),
                             .type = REGROUP_U8};
}

static void receive(const struct step *step)
{
    /* The header and then the data that arrives, which together must be what the dialer sent. */
    uint8_t expected[sizeof(struct tcp_call) + DATA_BYTES_MAX];
    uint8_t *data = expected + sizeof(struct tcp_call);
    struct tcp_call header = call_of(step);
    memcpy(expected, &header, sizeof header);
    struct tcp_message message = {
        .peer = step->who % mesh->size, .call = &header, .data = data, .bytes = header.count};
    turns = 0;
    regroup_result result = tcp_receive(mesh, TCP_LINK_DIRECT, &message);
    check_links();
    int *link = &tcp_mesh_links_to(mesh, message.peer)->accepted[TCP_LINK_DIRECT];
    if (result != REGROUP_OK) {
        REQUIRE(!regroup_result_is_final(result) && regroup_last_result() == result);
        if (*link >= 0)
            close(*link); /* as the next view would */
        *link = -1;
        return;
    }
    struct tcp_dialer *dialer = dialer_of(*link);
    size_t at = sizeof(struct tcp_hello) + dialer->received_size;
    size_t size = sizeof header + header.count;
    REQUIRE(at + size <= dialer->sent_size && memcmp(dialer->sent + at, expected, size) == 0);
    dialer->received_size += size;
}

/* Each view's token is its size. */
static regroup_build build_of(int size)
{
    static const int removed = 1;
    return (regroup_build){
        .size = size, .host = "127.0.0.1", .token = {size}, .removed = &removed, .removed_count = 1};
}

static void take_step(const struct step *step)
{
    struct tcp_dialer *dialer = &dialers[step->who % DIALERS];
    regroup_build build = build_of(mesh->size - 1);
    if (step->verb == SEND) {
        send_payload(dialer, step);
    } else if (step->verb == HANG_UP && dialer->fd >= 0) {
        shutdown(dialer->fd, SHUT_WR);
    } else if (step->verb == FLOOD) {
        for (int i = 0; i < step->who && flood_size < FLOOD_MAX; i++)
            flood[flood_size++] = dial();
    } else if (step->verb == RECEIVE) {
        receive(step);
    } else if (step->verb == SHRINK && mesh->size > 1) {
        tcp_mesh_reset_links(mesh);
        REQUIRE(tcp_mesh_shrink(mesh, &build) == REGROUP_OK);
    }
}

static void set_up(void)
{
    regroup_build build = build_of(RANKS);
    mesh = tcp_mesh_new();
    REQUIRE(mesh);
    /* The start keeps this listener, since it claims to be on the build's host already. */
    mesh->listener = (struct tcp_listener){.state = TCP_LISTENER_ACCEPTING, .fd = bound_socket()};
    REQUIRE(tcp_address_parse(build.host, &mesh->listener.address));
    address_size = sizeof address;
    REQUIRE(listen(mesh->listener.fd, FLOOD_MAX + DIALERS) == 0);
    REQUIRE(getsockname(mesh->listener.fd, (void *)&address, &address_size) == 0);
    REQUIRE(tcp_mesh_start(mesh, &build) == REGROUP_OK);
    for (struct tcp_dialer *dialer = dialers; dialer < dialers + DIALERS; dialer++) {
        dialer->fd = -1;
        dialer->sent_size = 0;
        dialer->received_size = 0;
    }
}

/* A dialer sees the end only once no descriptor of its connection is left. */
static void check_closed(int fd)
{
    REQUIRE(recv(fd, &(char){0}, 1, 0) == 0 || !tcp_socket_not_ready());
    close(fd);
}

static void run(const uint8_t *bytes, size_t size)
{
    struct script script;
    script_read(&script, bytes, size);
    ready_fd = eventfd(1, EFD_CLOEXEC);
    set_up();
    for (size_t i = 0; i < script.count; i++)
        take_step(&script.steps[i]);
    tcp_mesh_free(mesh);
    close(ready_fd);
    for (const struct tcp_dialer *dialer = dialers; dialer < dialers + DIALERS; dialer++)
        if (dialer->fd >= 0)
            check_closed(dialer->fd);
    while (flood_size > 0)
        check_closed(flood[--flood_size]);
}

static struct step send_step(uint8_t dialer, const void *bytes, uint16_t size)
{
    return (struct step){.verb = SEND, .who = dialer, .size = size, .payload = bytes};
}

/* A peer whose hello comes in two parts, then a flood, and then a peer that is early for a shrink. */
static void seed(seed_sink *sink)
{
    for (int kind = 0; kind < TCP_MESSAGE; kind++) {
        struct tcp_hello hello = {
            .magic = TCP_MAGIC, .rank = 2, .link_kind = TCP_LINK_DIRECT, .token = {RANKS}};
        struct tcp_hello early = {.magic = TCP_MAGIC,
                                  .rank = 1,
                                  .link_kind = TCP_LINK_DIRECT,
                                  .token = {RANKS - 1},
                                  .parent_token = {RANKS}};
        struct tcp_call header = call_of(&STEP(RECEIVE, 0, kind, 2));
        struct step steps[] = {
            send_step(0, &hello, 10),
            STEP(RECEIVE, 2, kind, 2),
            send_step(0, (uint8_t *)&hello + 10, sizeof hello - 10),
            send_step(0, &header, sizeof header),
            STEP(SEND, 0, 'h', 'i'),
            STEP(RECEIVE, 2, kind, 2),
            STEP(FLOOD, 20 * kind, 0),
            send_step(1, &early, sizeof early),
            send_step(1, &header, sizeof header),
            STEP(RECEIVE, 1, kind, 2),
            STEP(SHRINK, 0, 0),
            STEP(RECEIVE, 1, kind + 1, 2),
        };
        struct script script = {0};
        for (size_t i = 0; i < sizeof steps / sizeof *steps; i++)
            script_add(&script, steps[i]);
        script_emit(&script, sink);
    }
}

static const struct verb verbs[] = {
    {.code = SEND, .weight = 6},    {.code = HANG_UP, .weight = 1}, {.code = FLOOD, .weight = 1},
    {.code = RECEIVE, .weight = 6}, {.code = SHRINK, .weight = 1},  {0},
};

const struct target target = {.run = run, .seed = seed, .verbs = verbs};
