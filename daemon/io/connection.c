#include "daemon/io/connection.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/core/reserve.h"
#include "daemon/io/clock.h"
#include "daemon/io/descriptors.h"
#include "daemon/io/intake.h"
#include "daemon/io/log.h"
#include "daemon/io/outbox.h"
#include "daemon/io/pace.h"
#include "daemon/io/page_watch.h"
#include "daemon/io/process.h"
#include "proto/bounds.h"
#include "proto/frame.h"

enum {
    BULKY_BYTES_MIN = 16 << 10,
    RESUMING_US_MAX = 1000, /* for each turn of the loop */
    LOG_LINES_MAX = 100,
    LOG_PERIOD_MS = 10000,
};

#define NO_MEMORY_EVIDENCE "its daemon ran out of memory"
#define NO_DESCRIPTOR_TEXT "the daemon has no descriptor left for another client: raise its RLIMIT_NOFILE"

struct connection {
    LIST_ENTRY(connection) link;
    struct connections *owner;
    int fd;
    uv_poll_t poll;
    int polled_events;
    bool is_admin, wants_room, is_paused;
    bool is_gone; /* so its last words are read at any pace */
    TAILQ_ENTRY(connection) pause_link;
    struct pace pace;
    struct frame_reader reader;
    struct outbox outbox;
    struct account *account;
    size_t buffered_bytes; /* in the reader and the outbox, as the account has it */
    int page_fd;           /* the latest descriptor that the client sent, until a join takes it */
    struct page_watch *page_watch;
    struct process process;
    struct session *session;
    const char *ending; /* how it ended, as evidence against its member; NULL while it is open */
};

static void count_buffers(struct connection *connection)
{
    size_t before = connection->buffered_bytes, now = connection->reader.capacity + connection->outbox.size;
    connection->account->buffered_bytes += now - before;
    connection->owner->bulky_count += now >= BULKY_BYTES_MIN;
    connection->owner->bulky_count -= before >= BULKY_BYTES_MIN;
    connection->buffered_bytes = now;
}

static void unpause(struct connection *connection)
{
    if (connection->is_paused)
        TAILQ_REMOVE(&connection->owner->paused, connection, pause_link);
    connection->is_paused = false;
}

/* The buffers go at once, since it may be their memory that is wanted. */
static void end(struct connection *connection, const char *evidence)
{
    if (connection->ending)
        return;
    connection->ending = evidence;
    unpause(connection);
    LIST_REMOVE(connection, link);
    LIST_INSERT_HEAD(&connection->owner->ended, connection, link);
    frame_reader_free(&connection->reader);
    outbox_free(&connection->outbox);
    count_buffers(connection);
}

/* A client that reconnects in a loop must not fill the log. */
static bool may_log(struct connections *connections)
{
    uint64_t now_ms = uv_now(connections->loop);
    if (now_ms >= connections->logged.until_ms) {
        connections->logged.until_ms = now_ms + LOG_PERIOD_MS;
        connections->logged.count = 0;
    }
    if (connections->logged.count++ == LOG_LINES_MAX)
        log_line(LOG_LEVEL_WARNING,
                 "too many clients are refused: logging no more of them for a few seconds");
    return connections->logged.count <= LOG_LINES_MAX;
}

/* A client that does not read cannot be told why. */
static void cut_off(struct connection *connection, const char *evidence)
{
    if (may_log(connection->owner))
        log_line(
            LOG_LEVEL_WARNING, "cut off process %" PRIu32 " of uid %" PRIu32 ", with %zu KiB in buffers: %s",
            connection->process.pid, connection->process.uid, connection->buffered_bytes >> 10, evidence);
    end(connection, evidence);
    reserve_fill();
}

/* The user who holds the most comes first, so that many small hoards cannot cost another user a member. */
static bool holds_more(const struct connection *one, const struct connection *other)
{
    return one->account == other->account ? one->buffered_bytes > other->buffered_bytes
                                          : one->account->buffered_bytes > other->account->buffered_bytes;
}

/* Of one account, or with NULL of all the bulky ones. */
static struct connection *find_bulkiest(const struct connections *connections, const struct account *account)
{
    struct connection *connection, *bulkiest = NULL;
    LIST_FOREACH (connection, &connections->open, link)
        if ((account ? connection->account == account : connection->buffered_bytes >= BULKY_BYTES_MIN) &&
            (!bulkiest || holds_more(connection, bulkiest)))
            bulkiest = connection;
    return bulkiest;
}

void connections_shed(struct connections *connections)
{
    while (connections->bulky_count > 0 && memory_is_short()) {
        reserve_fill();
        if (memory_is_short())
            cut_off(find_bulkiest(connections, NULL), NO_MEMORY_EVIDENCE ", and it held the most");
    }
}

/* After a buffer may have grown. Any connection can end here. */
static void enforce_bounds(struct connection *connection)
{
    count_buffers(connection);
    while (connection->account->buffered_bytes > BUFFERED_BYTES_PER_USER_MAX)
        cut_off(find_bulkiest(connection->owner, connection->account),
                "its user's connections were at their limit of buffered bytes, and it held the most");
    connections_shed(connection->owner);
}

static void on_ready(uv_poll_t *poll, int status, int events);

static void update_poll(struct connection *connection)
{
    int events = (connection->is_paused ? 0 : UV_READABLE) | (connection->wants_room ? UV_WRITABLE : 0);
    if (events != connection->polled_events)
        uv_poll_start(&connection->poll, events, on_ready);
    connection->polled_events = events;
}

/* A failed write ends nothing: the read side finds out why, after the client's last words. */
static void flush(struct connection *connection)
{
    connection->wants_room = outbox_flush(&connection->outbox, connection->fd);
    update_poll(connection);
    enforce_bounds(connection);
}

static void send_client(void *context, const Rg__ToClient *message)
{
    struct connection *connection = context;
    if (connection->ending)
        return;
    if (message->body_case == RG__TO_CLIENT__BODY_REFUSAL && may_log(connection->owner))
        log_line(LOG_LEVEL_WARNING, "refused process %" PRIu32 " of uid %" PRIu32 ": %s",
                 connection->process.pid, connection->process.uid, message->refusal->reason);
    if (outbox_add(&connection->outbox, &message->base))
        flush(connection);
    else
        cut_off(connection, errno == ENOMEM ? NO_MEMORY_EVIDENCE : "it stopped reading its connection");
}

static void deliver_messages(struct connection *connection);
static void read_once(struct connection *connection);

static void stop_pacing(struct connection *connection)
{
    connection->is_gone = true;
    if (connection->is_paused)
        deliver_messages(connection);
}

/* A process that gives itself up and exits at once has its reason still in the socket. */
static void end_by_death(struct connection *connection, const char *evidence)
{
    stop_pacing(connection);
    if (!connection->ending && recv(connection->fd, &(char){0}, 1, MSG_PEEK | MSG_DONTWAIT) > 0)
        read_once(connection);
    end(connection, evidence);
}

static void on_futex(void *context)
{
    end_by_death(context, DEATH_BY_FUTEX);
}

static void on_process_exit(void *context)
{
    end_by_death(context, "its process ended without regroup_leave (pidfd)");
}

static void close_page_fd(struct connection *connection)
{
    if (connection->page_fd < 0)
        return;
    close(connection->page_fd);
    connection->page_fd = -1;
    connection->account->held_pages--;
}

static struct page *map_page(void *context, const char **fault)
{
    struct connection *connection = context;
    uv_loop_t *loop = connection->owner->loop;
    *fault = "no shared page came with the join";
    if (connection->page_fd >= 0)
        connection->page_watch = page_watch_start(loop, connection->page_fd, on_futex, connection, fault);
    close_page_fd(connection);
    if (!connection->page_watch)
        return NULL;
    process_watch(&connection->process, loop, on_process_exit, connection);
    return page_watch_page(connection->page_watch);
}

static void ring(void *context)
{
    struct bell *bell = &page_watch_page(((struct connection *)context)->page_watch)->bell;
    if (bell_ring(bell))
        bell_wake(bell);
}

static void hang_up(void *context)
{
    end(context, "the daemon refused it");
}

static void kill_process(void *context)
{
    process_kill(&((struct connection *)context)->process);
}

struct agent_effects connection_effects(void)
{
    return (struct agent_effects){.send_client = send_client,
                                  .ring = ring,
                                  .map_page = map_page,
                                  .hang_up = hang_up,
                                  .kill_process = kill_process,
                                  .process_may_exist = process_may_exist,
                                  .process_state = process_state};
}

/* Returns whether there was one. */
static bool deliver_message(struct connection *connection, bool is_first, struct moment now)
{
    struct agent *agent = connection->owner->agent;
    ProtobufCMessage *message;
    enum frame_status status = frame_reader_next_with(&connection->reader, &unfailing_allocator, &message);
    if (status == FRAME_READY) {
        pace_charge(&connection->pace, (Rg__ToDaemon *)message, is_first, now.us);
        agent_from_client(agent, connection->session, (Rg__ToDaemon *)message, now);
        message_free(message);
    } else if (status != FRAME_INCOMPLETE) {
        char fault[TEXT_BYTES_MAX];
        frame_reader_explain(&connection->reader, fault, sizeof fault);
        agent_client_fault(agent, connection->session, fault);
    }
    return status == FRAME_READY;
}

static bool must_wait(const struct connection *connection, struct moment now)
{
    return !connection->is_gone && connection->pace.paid_until_us > now.us;
}

/* All that have been read, or as many as its pace allows. */
static void deliver_messages(struct connection *connection)
{
    struct moment now = clock_now();
    bool is_first = !connection->is_paused;
    unpause(connection);
    for (; !connection->ending && !must_wait(connection, now); is_first = false)
        if (!deliver_message(connection, is_first, now))
            break;
    if (!connection->ending && must_wait(connection, now)) {
        connection->is_paused = true;
        TAILQ_INSERT_TAIL(&connection->owner->paused, connection, pause_link);
    }
    update_poll(connection);
}

/* Each that is served goes to the back, so all get their turn. */
void connections_resume(struct connections *connections)
{
    if (TAILQ_EMPTY(&connections->paused))
        return;
    uint64_t began_us = clock_now().us;
    while (!TAILQ_EMPTY(&connections->paused) && connections_due_us(connections) <= began_us &&
           clock_now().us - began_us < RESUMING_US_MAX)
        deliver_messages(TAILQ_FIRST(&connections->paused));
}

uint64_t connections_due_us(const struct connections *connections)
{
    const struct connection *first = TAILQ_FIRST(&connections->paused);
    return first ? first->pace.paid_until_us : UINT64_MAX;
}

/* Each connection takes two descriptors, and one user gets three quarters of them at most. */
static void check_descriptors(struct connection *connection, int newest)
{
    struct agent *agent = connection->owner->agent;
    const struct account *account = connection->account;
    size_t share = descriptors_limit() / 8 * 3;
    if (descriptor_is_in_margin(newest, connection->is_admin ? LEFT_BY_OPERATORS : LEFT_BY_CLIENTS)) {
        agent_turn_away(agent, connection->session, NO_DESCRIPTOR_TEXT);
    } else if (!connection->is_admin && account->connections + account->held_pages / 2 > share) {
        char why[TEXT_BYTES_MAX];
        snprintf(why, sizeof why,
                 "this user is at the limit of %zu connections, which the daemon's RLIMIT_NOFILE sets",
                 share);
        agent_turn_away(agent, connection->session, why);
    }
}

static void take_bytes(struct connection *connection, struct intake intake)
{
    if (intake.page_fd >= 0) {
        close_page_fd(connection);
        connection->page_fd = intake.page_fd;
        connection->account->held_pages++;
    }
    frame_reader_filled(&connection->reader, intake.size);
    deliver_messages(connection);
    if (intake.page_fd >= 0 && connection->page_fd >= 0)
        check_descriptors(connection, connection->page_fd);
    enforce_bounds(connection);
}

static void take_end(struct connection *connection)
{
    bool died = connection->page_watch && page_owner_died(page_watch_page(connection->page_watch));
    end(connection, died ? DEATH_BY_FUTEX : "its connection closed without regroup_leave");
}

/* One read for each turn of the loop, so that no client can starve the others. */
static void read_once(struct connection *connection)
{
    if (connection->ending || connection->is_paused)
        return;
    size_t room;
    uint8_t *space;
    while (!(space = frame_reader_space(&connection->reader, &room)) && reserve_lend())
        continue;
    if (!space) {
        cut_off(connection, NO_MEMORY_EVIDENCE);
        return;
    }
    struct intake intake = intake_read(connection->fd, space, room);
    if (intake.outcome == INTAKE_BYTES)
        take_bytes(connection, intake);
    else if (intake.outcome == INTAKE_END)
        take_end(connection);
    else if (intake.outcome == INTAKE_NOT_A_PAGE)
        agent_client_fault(connection->owner->agent, connection->session, PAGE_FILE_RULE ", and come alone");
    else if (intake.outcome == INTAKE_NO_DESCRIPTOR)
        agent_turn_away(connection->owner->agent, connection->session, NO_DESCRIPTOR_TEXT);
}

static void on_ready(uv_poll_t *poll, int status, int events)
{
    struct connection *connection = poll->data;
    if (events & UV_WRITABLE)
        flush(connection);
    if (status < 0)
        stop_pacing(connection);
    if (status < 0 || (events & UV_READABLE))
        read_once(connection);
    if (status < 0) /* libuv has stopped polling */
        end(connection, "its connection broke without regroup_leave");
}

void connections_init(struct connections *connections, uv_loop_t *loop, struct agent *agent)
{
    *connections = (struct connections){.loop = loop, .agent = agent};
    TAILQ_INIT(&connections->paused);
}

void connections_add(struct connections *connections, int fd, bool is_admin)
{
    struct connection *connection = allocate(1, sizeof *connection);
    connection->process.pidfd = connection->page_fd = -1;
    intake_prepare(fd);
    if (!process_identify(&connection->process, fd) ||
        uv_poll_init(connections->loop, &connection->poll, fd)) {
        log_line(LOG_LEVEL_WARNING, "cannot serve a client: %m");
        process_release(&connection->process);
        intake_close(fd);
        free(connection);
        return;
    }
    connection->owner = connections;
    connection->account = account_enter(&connections->accounts, connection->process.uid);
    connection->fd = fd;
    connection->is_admin = is_admin;
    connection->reader =
        (struct frame_reader){.type = &rg__to_daemon__descriptor, .limit = TO_DAEMON_BYTES_MAX};
    connection->poll.data = connection;
    LIST_INSERT_HEAD(&connections->open, connection, link);
    update_poll(connection);
    struct credentials credentials = {connection->process.uid, connection->process.pid, is_admin};
    connection->session = agent_connect(connections->agent, connection, credentials, clock_now());
    check_descriptors(connection, connection->process.pidfd > fd ? connection->process.pidfd : fd);
}

static void on_closed(uv_handle_t *handle)
{
    free(handle->data);
}

bool connections_close_ended(struct connections *connections)
{
    bool any = !LIST_EMPTY(&connections->ended);
    while (!LIST_EMPTY(&connections->ended)) {
        struct connection *connection = LIST_FIRST(&connections->ended);
        LIST_REMOVE(connection, link);
        agent_disconnect(connections->agent, connection->session, connection->ending);
        if (connection->page_watch)
            page_watch_stop(connection->page_watch);
        process_release(&connection->process);
        close_page_fd(connection);
        account_leave(connection->account);
        uv_close((uv_handle_t *)&connection->poll, on_closed);
        intake_close(connection->fd);
    }
    return any;
}

void connections_close_all(struct connections *connections)
{
    while (!LIST_EMPTY(&connections->open))
        end(LIST_FIRST(&connections->open), "the daemon stopped");
    connections_close_ended(connections);
}
