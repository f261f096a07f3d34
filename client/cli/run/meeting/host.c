/* Anyone can connect to the host. So the connections are limited in number, each has a deadline until it has
 * shown the secret, and the oldest of those make way for new ones. */
#include "client/cli/run/meeting/host.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/cli/clock.h"
#include "client/cli/errors.h"
#include "client/cli/run/meeting/core/gathering.h"
#include "client/cli/run/meeting/core/lineup.h"
#include "client/cli/run/meeting/link.h"
#include "proto/message.h"
#include "proto/transitions.h"

enum {
    EXTRA_VISITORS_MAX = 256, /* beyond one for each node */
    ACCEPTS_PER_TURN_MAX = 32,
    ACCEPT_PAUSE_MS = 100, /* for want of descriptors */
    LEAVING_MS = 60000,    /* for a guest to read its last message */
    FIRST_NOTICE_MS = 1000,
    PROGRESS_PAUSE_MS = 250, /* each goes to every guest, so there is not one for each arrival */
    REFUSAL_NOTICES_MAX = 16,
    RECALL_PAUSE_MS = 250, /* until the next witness is asked for the lineup */
};

enum visitor_state {
    VISITOR_UNKNOWN, /* it has not said hello */
    VISITOR_GUEST,   /* its task is in the gathering */
    VISITOR_WITNESS,
    VISITOR_LEAVING, /* it closes the connection once it has read its last message */
    VISITOR_GONE,    /* it is freed at the end of the turn */
};

static const state_set visitor_transitions[] = {
    /* Its hello is accepted or refused; or it fails. */
    [VISITOR_UNKNOWN] = TO(VISITOR_GUEST) | TO(VISITOR_WITNESS) | TO(VISITOR_LEAVING) | TO(VISITOR_GONE),
    /* The meeting is over, or another task has taken its rank; or it fails. */
    [VISITOR_GUEST] = TO(VISITOR_LEAVING) | TO(VISITOR_GONE),
    [VISITOR_WITNESS] = TO(VISITOR_GONE),
    [VISITOR_LEAVING] = TO(VISITOR_GONE),
    [VISITOR_GONE] = FINAL_STATE,
};

struct meeting_visitor {
    struct gathering_task task; /* first, so that a task leads to its visitor */
    struct meeting_link link;
    struct meeting_address address; /* from which it comes */
    enum visitor_state state;
    int64_t deadline_ms;    /* for what it owes: a hello, an answer, or its leaving. Else NEVER */
    Meeting__ToHost *hello; /* or NULL */
};

struct meeting_host {
    struct attendance *attendance;
    struct gathering gathering;
    struct gathering_task own;
    uint16_t voters_port;
    uint8_t *lineup; /* framed, for all guests */
    size_t lineup_size;
    int64_t recall_ms;    /* not before then */
    uint32_t last_recall; /* an index into the visitors */

    int listener;
    int64_t accept_ms;                 /* not before then */
    struct rlimit open_files;          /* as it was before */
    struct meeting_visitor **visitors; /* the oldest first */
    uint32_t count, capacity;
    struct pollfd *watched; /* the visitors, and then the listener */

    bool has_news; /* since the last progress */
    int64_t progress_ms;
    uint32_t refusal_notices;
};

static void set_state(struct meeting_host *host, struct meeting_visitor *visitor, enum visitor_state state,
                      int64_t deadline_ms)
{
    assert(TRANSITION_IS_ALLOWED(visitor_transitions, visitor->state, state));
    if (visitor->state == VISITOR_GUEST)
        gathering_remove(&host->gathering, &visitor->task);
    if (visitor->state == VISITOR_WITNESS)
        gathering_remove_witness(&host->gathering);
    visitor->state = state;
    visitor->deadline_ms = deadline_ms;
    host->has_news = true;
}

static void drop(struct meeting_host *host, struct meeting_visitor *visitor)
{
    set_state(host, visitor, VISITOR_GONE, NEVER);
}

static void mention_refusal(struct meeting_host *host, const struct meeting_visitor *visitor,
                            const char *reason)
{
    if (host->refusal_notices == REFUSAL_NOTICES_MAX)
        return;
    host->refusal_notices++;
    print_notice("turned away the node at %s: %s", visitor->address.text, reason);
}

static void refuse(struct meeting_host *host, struct meeting_visitor *visitor, Meeting__Refusal__Kind kind,
                   const char *reason)
{
    Meeting__Refusal refusal = MEETING__REFUSAL__INIT;
    refusal.kind = kind;
    refusal.reason = (char *)reason;
    Meeting__ToGuest message = MEETING__TO_GUEST__INIT;
    message.body_case = MEETING__TO_GUEST__BODY_REFUSAL;
    message.refusal = &refusal;
    meeting_link_send(&visitor->link, &message.base);
    set_state(host, visitor, VISITOR_LEAVING, clock_now_ms() + LEAVING_MS);
}

static bool is_loopback(const char *address)
{
    return strncmp(address, "127.", strlen("127.")) == 0 || strcmp(address, "::1") == 0;
}

static bool is_on_this_machine(const struct meeting_visitor *visitor)
{
    struct meeting_address reached = meeting_link_own_address(&visitor->link);
    return is_loopback(reached.text) || strcmp(reached.text, visitor->address.text) == 0;
}

static void admit(struct meeting_host *host, struct meeting_visitor *visitor, const Meeting__Hello *hello)
{
    visitor->task.hello = hello;
    struct meeting_address reached = meeting_link_own_address(&visitor->link);
    if (!is_on_this_machine(visitor))
        memcpy(visitor->task.host_address, reached.text, sizeof reached.text);
    set_state(host, visitor, VISITOR_GUEST, NEVER);
    gathering_add(&host->gathering, &visitor->task, clock_now_ms());
}

static uint32_t find_old_rank(const struct meeting_host *host, const Meeting__Lineup *lineup,
                              const Meeting__Hello *hello, const char *address)
{
    bool *is_alive = allocated(calloc(lineup->n_task_machines, sizeof *is_alive));
    if (host->attendance->lineup)
        is_alive[host->attendance->rank] = true;
    for (uint32_t i = 0; i < host->count; i++) {
        const struct meeting_visitor *visitor = host->visitors[i];
        if (visitor->state == VISITOR_WITNESS && !meeting_link_is_unanswered(&visitor->link) &&
            visitor->hello->hello->witness_rank < lineup->n_task_machines)
            is_alive[visitor->hello->hello->witness_rank] = true;
    }
    uint32_t rank = lineup_find_old_rank(lineup, hello, address, is_alive);
    free(is_alive);
    return rank;
}

static void send_lineup(struct meeting_host *host, struct meeting_visitor *visitor)
{
    meeting_link_send_last(&visitor->link, host->lineup, host->lineup_size);
    set_state(host, visitor, VISITOR_LEAVING, clock_now_ms() + LEAVING_MS);
}

/* For a guest that is late. Returns false if it has no old place in the job. */
static bool take_back(struct meeting_host *host, struct meeting_visitor *visitor, const Meeting__Hello *hello)
{
    const struct attendance *attendance = host->attendance;
    const Meeting__Lineup *lineup = attendance->lineup;
    if (!*attendance->config->takes_nodes_back)
        return false;
    Meeting__OldPlace place = MEETING__OLD_PLACE__INIT;
    place.address = hello->address;
    if (!hello->address_is_given && is_on_this_machine(visitor))
        place.address = lineup->machines[lineup->task_machines[attendance->rank]]->address;
    place.rank = find_old_rank(host, lineup, hello, place.address);
    if (place.rank == NO_RANK)
        return false;
    Meeting__ToGuest message = MEETING__TO_GUEST__INIT;
    message.body_case = MEETING__TO_GUEST__BODY_OLD_PLACE;
    message.old_place = &place;
    meeting_link_send(&visitor->link, &message.base);
    send_lineup(host, visitor);
    return true;
}

/* A witness's answer to a recall. Takes the lineup out of the message if the host has a place in it. */
static void take_recalled(struct meeting_host *host, const struct meeting_visitor *witness,
                          Meeting__ToHost *message)
{
    struct attendance *attendance = host->attendance;
    const struct torchrun_options *torchrun = &attendance->config->torchrun;
    const Meeting__Lineup *lineup = message->lineup;
    uint32_t witness_rank = witness->hello->hello->witness_rank;
    if (attendance->lineup ||
        !lineup_is_valid(lineup, witness_rank, torchrun->nodes_min, torchrun->nodes_max))
        return;
    struct meeting_address reached = meeting_link_own_address(&witness->link);
    const char *address = reached.text;
    if (attendance->hello.address_is_given)
        address = attendance->hello.address;
    else if (is_on_this_machine(witness))
        address = lineup->machines[lineup->task_machines[witness_rank]]->address;
    attendance->rank = find_old_rank(host, lineup, &attendance->hello, address);
    if (attendance->rank == NO_RANK)
        return;
    attendance->is_returning = true;
    attendance->own_address = text_format("%s", address);
    attendance->lineup = message->lineup;
    message->lineup = NULL;
}

static void take_hello(struct meeting_host *host, struct meeting_visitor *visitor,
                       const Meeting__Hello *hello)
{
    struct gathering_verdict verdict = gathering_judge(&host->gathering, hello);
    if (verdict.is_refused && verdict.kind == MEETING__REFUSAL__KIND__LATE && take_back(host, visitor, hello))
        return;
    if (verdict.is_refused) {
        if (!hello->is_witness)
            mention_refusal(host, visitor, verdict.reason.text);
        refuse(host, visitor, verdict.kind, verdict.reason.text);
    } else if (hello->is_witness) {
        set_state(host, visitor, VISITOR_WITNESS, NEVER);
        gathering_add_witness(&host->gathering, hello, clock_now_ms());
    } else {
        if (verdict.displaced) {
            struct meeting_visitor *earlier_one = (struct meeting_visitor *)verdict.displaced;
            struct fixed_text reason =
                text_format("the node at %s has come later with the same --node-rank %" PRIu32,
                            visitor->address.text, hello->rank);
            mention_refusal(host, earlier_one, reason.text);
            refuse(host, earlier_one, MEETING__REFUSAL__KIND__FINAL, reason.text);
        }
        admit(host, visitor, hello);
    }
}

/* Takes the message over. */
static void take_message(struct meeting_host *host, struct meeting_visitor *visitor, Meeting__ToHost *message)
{
    if (visitor->state == VISITOR_UNKNOWN && message->body_case == MEETING__TO_HOST__BODY_HELLO) {
        visitor->hello = message;
        take_hello(host, visitor, message->hello);
        return;
    }
    if (visitor->state == VISITOR_WITNESS && message->body_case == MEETING__TO_HOST__BODY_LINEUP) {
        take_recalled(host, visitor, message);
        message_free(message);
        return;
    }
    bool is_answer = message->body_case == MEETING__TO_HOST__BODY_PRESENT && visitor->task.unanswered > 0;
    message_free(message);
    if (!is_answer)
        drop(host, visitor);
    else if (--visitor->task.unanswered == 0 && visitor->state == VISITOR_GUEST)
        visitor->deadline_ms = NEVER;
}

static void serve(struct meeting_host *host, struct meeting_visitor *visitor)
{
    while (visitor->state != VISITOR_GONE) {
        ProtobufCMessage *message;
        enum meeting_input input = meeting_link_next(&visitor->link, &message);
        if (input == MEETING_INPUT_NONE)
            return;
        if (input == MEETING_INPUT_MESSAGE) {
            take_message(host, visitor, (Meeting__ToHost *)message);
            continue;
        }
        if (visitor->link.has_other_key)
            mention_refusal(
                host, visitor,
                text_format("its secret is not the one from %s", host->attendance->config->secret_source)
                    .text);
        drop(host, visitor);
    }
}

static void free_visitor(struct meeting_visitor *visitor)
{
    meeting_link_close(&visitor->link);
    message_free(visitor->hello);
    free(visitor);
}

static void free_those_gone(struct meeting_host *host)
{
    uint32_t kept = 0;
    for (uint32_t i = 0; i < host->count; i++) {
        if (host->visitors[i]->state == VISITOR_GONE)
            free_visitor(host->visitors[i]);
        else
            host->visitors[kept++] = host->visitors[i];
    }
    host->count = kept;
}

static void drop_oldest_unknown(struct meeting_host *host)
{
    for (uint32_t i = 0; i < host->count; i++) {
        if (host->visitors[i]->state == VISITOR_UNKNOWN) {
            drop(host, host->visitors[i]);
            free_those_gone(host);
            return;
        }
    }
}

static void add_visitor(struct meeting_host *host, int fd)
{
    if (host->count == host->capacity)
        drop_oldest_unknown(host);
    if (host->count == host->capacity) {
        close(fd); /* a guest tries again */
        return;
    }
    struct meeting_visitor *visitor = allocated(calloc(1, sizeof *visitor));
    meeting_link_open(&visitor->link, &host->attendance->tls, fd, false);
    visitor->address = meeting_link_peer_address(&visitor->link);
    visitor->deadline_ms = clock_now_ms() + MEETING_HANDSHAKE_MS;
    host->visitors[host->count++] = visitor;
}

static void accept_visitors(struct meeting_host *host)
{
    for (int i = 0; i < ACCEPTS_PER_TURN_MAX; i++) {
        int fd = accept4(host->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd >= 0) {
            add_visitor(host, fd);
            continue;
        }
        if (errno != EAGAIN && errno != ECONNABORTED) {
            drop_oldest_unknown(host);
            host->accept_ms = clock_now_ms() + ACCEPT_PAUSE_MS;
        }
        return;
    }
}

/* Waits for the visitors until the deadline at most, and serves them. */
static void take_turn(struct meeting_host *host, int64_t deadline_ms)
{
    uint32_t count = host->count;
    for (uint32_t i = 0; i < count; i++) {
        const struct meeting_visitor *visitor = host->visitors[i];
        host->watched[i] =
            (struct pollfd){.fd = visitor->link.fd, .events = meeting_link_events(&visitor->link)};
        deadline_ms = earlier(deadline_ms, visitor->deadline_ms);
    }
    bool accepts = clock_now_ms() >= host->accept_ms;
    host->watched[count] = (struct pollfd){.fd = accepts ? host->listener : -1, .events = POLLIN};
    if (!accepts)
        deadline_ms = earlier(deadline_ms, host->accept_ms);
    poll(host->watched, count + 1, clock_ms_until(deadline_ms));

    int64_t now_ms = clock_now_ms();
    for (uint32_t i = 0; i < count; i++) {
        if (host->watched[i].revents)
            serve(host, host->visitors[i]);
        if (now_ms >= host->visitors[i]->deadline_ms)
            drop(host, host->visitors[i]);
    }
    free_those_gone(host);
    if (host->watched[count].revents)
        accept_visitors(host);
}

/* Returns when to call it again. */
static int64_t tell_progress(struct meeting_host *host)
{
    if (!host->has_news)
        return NEVER;
    if (clock_now_ms() < host->progress_ms)
        return host->progress_ms;
    host->has_news = false;
    host->progress_ms = clock_now_ms() + PROGRESS_PAUSE_MS;
    host->attendance->status = gathering_describe(&host->gathering);

    Meeting__Progress progress = MEETING__PROGRESS__INIT;
    progress.text = host->attendance->status.text;
    progress.has_enough = gathering_has_enough(&host->gathering);
    Meeting__ToGuest message = MEETING__TO_GUEST__INIT;
    message.body_case = MEETING__TO_GUEST__BODY_PROGRESS;
    message.progress = &progress;
    /* A guest that does not read is sent no more. */
    for (uint32_t i = 0; i < host->count; i++)
        if (host->visitors[i]->state == VISITOR_GUEST && !host->visitors[i]->link.is_blocked)
            meeting_link_send(&host->visitors[i]->link, &message.base);
    return NEVER;
}

static void call_roll(struct meeting_host *host)
{
    for (uint32_t i = 0; i < host->count; i++) {
        struct meeting_visitor *visitor = host->visitors[i];
        if (visitor->state != VISITOR_GUEST || visitor->task.rank == NO_RANK)
            continue;
        Meeting__RollCall call = MEETING__ROLL_CALL__INIT;
        call.rank = visitor->task.rank;
        Meeting__ToGuest message = MEETING__TO_GUEST__INIT;
        message.body_case = MEETING__TO_GUEST__BODY_ROLL_CALL;
        message.roll_call = &call;
        meeting_link_send(&visitor->link, &message.base);
        visitor->deadline_ms = earlier(visitor->deadline_ms, clock_now_ms() + ROLL_CALL_MS);
    }
}

/* Asks the witnesses in turn, since a lineup can be large. Returns when to call it again. */
static int64_t recall_lineup(struct meeting_host *host)
{
    if (host->gathering.witnesses == 0)
        return NEVER;
    if (clock_now_ms() < host->recall_ms)
        return host->recall_ms;
    do
        host->last_recall = (host->last_recall + 1) % host->count;
    while (host->visitors[host->last_recall]->state != VISITOR_WITNESS);
    struct meeting_link *link = &host->visitors[host->last_recall]->link;
    Meeting__Recall recall = MEETING__RECALL__INIT;
    Meeting__ToGuest message = MEETING__TO_GUEST__INIT;
    message.body_case = MEETING__TO_GUEST__BODY_RECALL;
    message.recall = &recall;
    meeting_link_expect_lineup(link);
    if (!link->is_blocked)
        meeting_link_send(link, &message.base);
    host->recall_ms = clock_now_ms() + RECALL_PAUSE_MS;
    return host->recall_ms;
}

static void frame_lineup(struct meeting_host *host)
{
    Meeting__ToGuest message = MEETING__TO_GUEST__INIT;
    message.body_case = MEETING__TO_GUEST__BODY_LINEUP;
    message.lineup = host->attendance->lineup;
    host->lineup_size = frame_size(&message.base);
    host->lineup = allocated(malloc(host->lineup_size));
    frame_pack(&message.base, host->lineup);
}

static void start(struct meeting_host *host)
{
    struct attendance *attendance = host->attendance;
    attendance->lineup = lineup_make(&host->gathering, attendance->config->name, host->voters_port);
    attendance->rank = host->own.rank;
    frame_lineup(host);
    for (uint32_t i = 0; i < host->count; i++) {
        struct meeting_visitor *visitor = host->visitors[i];
        if (visitor->state != VISITOR_GUEST)
            continue;
        if (visitor->task.rank == NO_RANK)
            refuse(host, visitor, MEETING__REFUSAL__KIND__LATE, "the job has started with all its nodes");
        else
            send_lineup(host, visitor);
    }
}

/* The guests that have waited here dial again, and get their old places once the host has its own. */
static void resume(struct meeting_host *host)
{
    gathering_resume(&host->gathering);
    frame_lineup(host);
    for (uint32_t i = 0; i < host->count; i++)
        if (host->visitors[i]->state == VISITOR_GUEST)
            refuse(host, host->visitors[i], MEETING__REFUSAL__KIND__LATE, "the job has started already");
}

/* After a mere timeout the guests go on waiting, since the host may be started again. */
static bool give_up(struct meeting_host *host)
{
    struct attendance *attendance = host->attendance;
    attendance->status = gathering_describe(&host->gathering);
    if (host->gathering.witnesses == 0)
        return attendance_time_out(attendance);
    for (uint32_t i = 0; i < host->count; i++) {
        if (host->visitors[i]->state == VISITOR_GUEST) {
            refuse(host, host->visitors[i], MEETING__REFUSAL__KIND__FINAL, attendance->status.text);
            serve(host, host->visitors[i]);
        }
    }
    return attendance_turn_back(attendance, attendance->status.text);
}

struct meeting_host *host_open(struct attendance *attendance, int listener, uint16_t voters_port)
{
    const struct torchrun_options *torchrun = &attendance->config->torchrun;
    struct meeting_host *host = allocated(calloc(1, sizeof *host));
    host->attendance = attendance;
    host->voters_port = voters_port;
    host->listener = listener;
    host->capacity = torchrun->nodes_max + EXTRA_VISITORS_MAX;
    host->visitors = allocated(calloc(host->capacity, sizeof(struct meeting_visitor *)));
    host->watched = allocated(calloc(host->capacity + 1, sizeof *host->watched));
    host->has_news = true;
    attendance->notice_ms = earlier(attendance->notice_ms, clock_now_ms() + FIRST_NOTICE_MS);

    host->gathering = (struct gathering){
        .tasks_min = torchrun->nodes_min,
        .tasks_max = torchrun->nodes_max,
        .last_call_ms = attendance->options->last_call_ms,
        .deadline_ms = attendance->deadline_ms,
    };
    /* The job for which it was late has ended since, and is not to be done again by this task alone. */
    if (attendance->was_late && torchrun->nodes_min == 1)
        host->gathering.tasks_min = 2;
    host->own.hello = &attendance->hello;
    gathering_add(&host->gathering, &host->own, clock_now_ms());

    /* The usual soft limit has no room for thousands of guests. */
    getrlimit(RLIMIT_NOFILE, &host->open_files);
    setrlimit(RLIMIT_NOFILE,
              &(struct rlimit){.rlim_cur = host->open_files.rlim_max, .rlim_max = host->open_files.rlim_max});
    return host;
}

bool host_gather(struct meeting_host *host)
{
    for (;;) {
        enum gathering_action action = gathering_review(&host->gathering, clock_now_ms());
        if (action == GATHERING_GIVE_UP)
            return give_up(host);
        if (action == GATHERING_START) {
            start(host);
            return true;
        }
        if (action == GATHERING_CALL_ROLL) {
            call_roll(host);
            host->progress_ms = clock_now_ms() + PROGRESS_PAUSE_MS; /* by when it is mostly over */
        }
        int64_t deadline_ms = earlier(gathering_review_ms(&host->gathering), tell_progress(host));
        deadline_ms = earlier(deadline_ms, recall_lineup(host));
        take_turn(host, earlier(deadline_ms, attendance_tell_status(host->attendance)));
        if (host->attendance->is_returning) {
            resume(host);
            return true;
        }
    }
}

void host_keep_door(struct meeting_host *host)
{
    assert(host->gathering.state == GATHERING_STARTED);
    for (;;)
        take_turn(host, NEVER);
}

void host_close(struct meeting_host *host)
{
    if (!host)
        return;
    for (uint32_t i = 0; i < host->count; i++)
        free_visitor(host->visitors[i]);
    close(host->listener);
    setrlimit(RLIMIT_NOFILE, &host->open_files);
    gathering_free(&host->gathering);
    free(host->visitors);
    free(host->watched);
    free(host->lineup);
    free(host);
}
