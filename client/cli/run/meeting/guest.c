/* Dials the host, says hello, and follows its messages. */
#include "client/cli/run/meeting/guest.h"

#include <errno.h>
#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/cli/clock.h"
#include "client/cli/run/config/job_key.h"
#include "client/cli/run/config/own_host.h"
#include "client/cli/run/meeting/core/gathering.h"
#include "client/cli/run/meeting/core/lineup.h"
#include "client/cli/run/meeting/link.h"
#include "proto/message.h"

enum { CONNECT_MS = 5000, WITNESS_CONNECT_MS = 1000, WITNESS_PAUSE_MS = 500 };

struct guest_visit {
    struct attendance *attendance;
    struct meeting_link link;
    bool is_heard;   /* the host has sent something */
    bool has_enough; /* as the host has last said */
    bool is_over;
    enum guest_outcome outcome;
};

/* Returns 0 or an errno. */
static int await_connection(int fd, int timeout_ms)
{
    struct pollfd watched = {.fd = fd, .events = POLLOUT};
    if (TEMP_FAILURE_RETRY(poll(&watched, 1, timeout_ms)) <= 0)
        return ETIMEDOUT;
    int error = 0;
    getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    return error;
}

/* Returns -1 with errno set. */
static int connect_to(const struct addrinfo *address, int timeout_ms)
{
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -1;
    /* The port that it happens to get may be one that a voter or a host is about to bind. */
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    int error = connect(fd, address->ai_addr, address->ai_addrlen) == 0 ? 0 : errno;
    if (error == EINPROGRESS)
        error = await_connection(fd, timeout_ms);
    if (error == 0)
        return fd;
    close(fd);
    errno = error;
    return -1;
}

/* The name is looked up each time, since it may appear only with its machine. Returns -1 with the status set.
 */
static int dial(struct attendance *self)
{
    const char *host = self->options->host;
    struct fixed_text port = text_format("%u", self->options->port);
    struct addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    struct addrinfo *first;
    int failure = getaddrinfo(host, port.text, &hints, &first);
    if (failure && own_host_is(host))
        failure = getaddrinfo("127.0.0.1", port.text, &hints, &first);
    if (failure) {
        self->status = text_format("cannot look up that name: %s", gai_strerror(failure));
        return -1;
    }
    /* The kernel's own tries come ever further apart, and a witness must find a new host soon. */
    int timeout_ms = self->hello.is_witness ? WITNESS_CONNECT_MS : CONNECT_MS;
    int fd = connect_to(first, timeout_ms);
    for (const struct addrinfo *at = first->ai_next; at && fd < 0 && clock_now_ms() < self->deadline_ms;
         at = at->ai_next)
        fd = connect_to(at, timeout_ms);
    if (fd < 0)
        self->status = text_format("no task of the job answers there (%m)");
    freeaddrinfo(first);
    return fd;
}

static void say_hello(struct guest_visit *visit)
{
    /* The host has reached this address, unlike one that the machine's name may stand for. */
    struct meeting_address own = meeting_link_own_address(&visit->link);
    Meeting__Hello hello = visit->attendance->hello;
    if (!hello.address_is_given)
        hello.address = own.text;
    Meeting__ToHost message = MEETING__TO_HOST__INIT;
    message.body_case = MEETING__TO_HOST__BODY_HELLO;
    message.hello = &hello;
    meeting_link_send(&visit->link, &message.base);
}

static void end_visit(struct guest_visit *visit, enum guest_outcome outcome, struct fixed_text status)
{
    visit->is_over = true;
    visit->outcome = outcome;
    visit->attendance->status = status;
}

static void take_roll_call(struct guest_visit *visit, const Meeting__RollCall *call)
{
    visit->attendance->rank = call->rank;
    visit->has_enough = true;
    Meeting__Present present = MEETING__PRESENT__INIT;
    Meeting__ToHost message = MEETING__TO_HOST__INIT;
    message.body_case = MEETING__TO_HOST__BODY_PRESENT;
    message.present = &present;
    meeting_link_send(&visit->link, &message.base);
}

/* Takes the lineup out of the message. */
static void take_lineup(struct guest_visit *visit, Meeting__ToGuest *message)
{
    struct attendance *self = visit->attendance;
    const struct torchrun_options *torchrun = &self->config->torchrun;
    if (self->lineup ||
        !lineup_is_valid(message->lineup, self->rank, torchrun->nodes_min, torchrun->nodes_max)) {
        end_visit(visit, GUEST_REFUSED, text_format("the host's list of the nodes is malformed"));
        return;
    }
    self->lineup = message->lineup;
    message->lineup = NULL;
    end_visit(visit, GUEST_STARTS, NO_TEXT);
}

static void take_old_place(struct guest_visit *visit, const Meeting__OldPlace *place)
{
    struct attendance *self = visit->attendance;
    self->rank = place->rank;
    self->is_returning = true;
    self->own_address = text_format("%s", place->address);
    visit->has_enough = true;
}

static void take_recall(struct guest_visit *visit)
{
    const struct attendance *self = visit->attendance;
    Meeting__Lineup none = MEETING__LINEUP__INIT;
    Meeting__ToHost message = MEETING__TO_HOST__INIT;
    message.body_case = MEETING__TO_HOST__BODY_LINEUP;
    message.lineup = self->lineup && *self->config->takes_nodes_back ? self->lineup : &none;
    /* A host that does not read is sent no more. */
    if (!meeting_link_has_output(&visit->link))
        meeting_link_send(&visit->link, &message.base);
}

static void take_refusal(struct guest_visit *visit, const Meeting__Refusal *refusal)
{
    enum guest_outcome outcome = GUEST_REFUSED;
    if (refusal->kind == MEETING__REFUSAL__KIND__LATE)
        outcome = GUEST_LATE;
    else if (refusal->kind == MEETING__REFUSAL__KIND__OTHER_JOB)
        outcome = GUEST_OTHER_JOB;
    visit->attendance->heard = text_format("%s", refusal->reason);
    end_visit(visit, outcome, visit->attendance->heard);
}

static void take_message(struct guest_visit *visit, Meeting__ToGuest *message)
{
    visit->is_heard = true;
    switch (message->body_case) {
    case MEETING__TO_GUEST__BODY_PROGRESS:
        visit->has_enough = message->progress->has_enough;
        visit->attendance->status = text_format("%s", message->progress->text);
        visit->attendance->heard = visit->attendance->status;
        break;
    case MEETING__TO_GUEST__BODY_ROLL_CALL:
        take_roll_call(visit, message->roll_call);
        break;
    case MEETING__TO_GUEST__BODY_LINEUP:
        take_lineup(visit, message);
        break;
    case MEETING__TO_GUEST__BODY_REFUSAL:
        take_refusal(visit, message->refusal);
        break;
    case MEETING__TO_GUEST__BODY_OLD_PLACE:
        take_old_place(visit, message->old_place);
        break;
    case MEETING__TO_GUEST__BODY_RECALL:
        take_recall(visit);
        break;
    default:
        end_visit(visit, GUEST_REFUSED, text_format("the host has another version of regroup"));
    }
}

static void note_end_of_link(struct guest_visit *visit)
{
    if (visit->link.has_other_key)
        end_visit(
            visit, GUEST_REFUSED,
            text_format("its secret, from %s, is not that of the meeting's host. Give every node the same "
                        "home folder, --key-file or " JOB_KEY_VARIABLE,
                        visit->attendance->config->secret_source));
    else if (visit->link.is_secure)
        end_visit(visit, GUEST_DROPPED, text_format("the meeting's host has gone"));
    else
        end_visit(visit, GUEST_UNHEARD,
                  text_format("what listens there is not 'regroup run', or does not answer"));
}

static int64_t visit_deadline_ms(const struct guest_visit *visit, int64_t handshake_deadline_ms)
{
    const struct attendance *self = visit->attendance;
    if (visit->link.is_secure && self->hello.is_witness)
        return NEVER;
    /* Even past its deadline, since the host's first message is what explains a failure. */
    if (!visit->is_heard)
        return handshake_deadline_ms;
    /* It does not leave a job that is about to start. */
    if (visit->has_enough)
        return self->deadline_ms + self->options->last_call_ms + OVERTIME_MS;
    return self->deadline_ms;
}

static void follow_host(struct guest_visit *visit)
{
    int64_t handshake_deadline_ms = clock_now_ms() + MEETING_HANDSHAKE_MS;
    while (!visit->is_over) {
        ProtobufCMessage *message;
        enum meeting_input input = meeting_link_next(&visit->link, &message);
        if (input == MEETING_INPUT_MESSAGE) {
            take_message(visit, (Meeting__ToGuest *)message);
            message_free(message);
        }
        int64_t deadline_ms = visit_deadline_ms(visit, handshake_deadline_ms);
        bool is_due = !visit->is_over && clock_now_ms() >= deadline_ms;
        if (input == MEETING_INPUT_END || (is_due && !visit->is_heard)) {
            note_end_of_link(visit);
        } else if (is_due) {
            end_visit(visit, GUEST_DROPPED, visit->attendance->status);
        } else if (input == MEETING_INPUT_NONE) {
            struct pollfd watched = {.fd = visit->link.fd, .events = meeting_link_events(&visit->link)};
            poll(&watched, 1,
                 clock_ms_until(earlier(deadline_ms, attendance_tell_status(visit->attendance))));
        }
    }
}

enum guest_outcome guest_visit(struct attendance *self)
{
    int fd = dial(self);
    if (fd < 0)
        return GUEST_UNHEARD;
    struct guest_visit visit = {.attendance = self};
    self->rank = NO_RANK;
    self->is_returning = false;
    meeting_link_open(&visit.link, &self->tls, fd, true);
    say_hello(&visit);
    follow_host(&visit);
    meeting_link_close(&visit.link);
    return visit.outcome;
}

void guest_bear_witness(struct attendance *self)
{
    self->hello.is_witness = true;
    self->hello.witness_rank = self->rank;
    self->deadline_ms = NEVER;
    self->notice_ms = NEVER;
    for (;;) {
        guest_visit(self);
        usleep(WITNESS_PAUSE_MS * 1000);
    }
}
