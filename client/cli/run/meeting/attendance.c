/* Makes a task's hello and its TLS settings, and words what the user is told. */
#include "client/cli/run/meeting/attendance.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/clock.h"
#include "client/cli/errors.h"
#include "client/cli/run/config/job_key.h"
#include "client/cli/run/meeting/core/gathering.h"
#include "proto/message.h"
#include "proto/text.h"

enum {
    FIRST_NOTICE_MS = 10000, /* a job has many guests, and most waits are short */
    NOTICE_PAUSE_MIN_MS = 500,
    NOTICE_PAUSE_MAX_MS = 60000,
};

static void add_term(struct attendance *self, const char *option, const char *value)
{
    size_t i = self->hello.n_terms++;
    assert(i < MEETING_TERMS);
    self->values[i] = text_format("%.300s", value ? value : "");
    meeting__term__init(&self->terms[i]);
    self->terms[i].option = (char *)option;
    self->terms[i].value = self->values[i].text;
    self->term_list[i] = &self->terms[i];
}

/* The command is not among them, since scripts are often told their node's number. */
static void add_terms(struct attendance *self, const char *const *values)
{
    static const enum cli_option as_given[] = {OPTION_SIZE, OPTION_NAME,   OPTION_MIN_SIZE, OPTION_MAX_SIZE,
                                               OPTION_UNIT, OPTION_SPARES, OPTION_PORT};
    const struct torchrun_options *torchrun = &self->config->torchrun;
    add_term(self, "--rdzv-id", torchrun->run_id);
    struct fixed_text nodes = text_format("%" PRIu32, torchrun->nodes_max);
    if (torchrun_is_elastic(torchrun))
        nodes = text_format("%" PRIu32 ":%" PRIu32, torchrun->nodes_min, torchrun->nodes_max);
    add_term(self, "--nnodes", nodes.text);
    for (size_t i = 0; i < sizeof as_given / sizeof *as_given; i++)
        add_term(self, option_spec(as_given[i])->name, values[as_given[i]]);
    add_term(self, "--nproc-per-node",
             text_format("%" PRIu32, self->config->size / torchrun->nodes_max).text);
}

static void make_hello(struct attendance *self, const char *const *values)
{
    const struct meeting_options *options = self->options;
    if (gethostname(self->name, sizeof self->name - 1) != 0 || !hostlist_name_is_valid(self->name))
        self->name[0] = '\0';
    Meeting__Hello *hello = &self->hello;
    meeting__hello__init(hello);
    hello->version = MEETING_VERSION;
    hello->terms = self->term_list;
    add_terms(self, values);
    hello->name = self->name;
    hello->address_is_given = options->own_address[0] != '\0';
    hello->address = hello->address_is_given ? (char *)options->own_address : "127.0.0.1";
    hello->has_rank = options->has_rank;
    hello->rank_is_binding = options->rank_is_binding;
    hello->rank = options->rank;
    hello->store_port = self->config->store_port;
}

static bool set_up_tls(struct attendance *self, const char *key_file, struct run_config *config)
{
    int fd = job_key_open_for_meeting(key_file, config);
    if (fd < 0)
        return false;
    char error[TEXT_BYTES_MAX];
    bool is_ready = tls_init(&self->tls, text_format("/proc/self/fd/%d", fd).text, error);
    close(fd);
    return is_ready || print_error("%s", error);
}

bool attendance_init(struct attendance *self, const struct cli_arguments *arguments,
                     struct run_config *config)
{
    const struct meeting_options *options = &config->torchrun.meeting;
    int64_t timeout_ms =
        arguments->values[OPTION_START_TIMEOUT] ? config->start_timeout_ms : options->timeout_ms;
    *self = (struct attendance){
        .config = config,
        .options = options,
        .place = text_format(strchr(options->host, ':') ? "[%s]:%u" : "%s:%u", options->host, options->port),
        .timeout_ms = timeout_ms,
        .deadline_ms = clock_now_ms() + timeout_ms,
        .notice_ms = clock_now_ms() + FIRST_NOTICE_MS,
        .notice_pause_ms = NOTICE_PAUSE_MIN_MS,
        .rank = NO_RANK,
    };
    make_hello(self, arguments->values);
    return set_up_tls(self, arguments->values[OPTION_KEY_FILE], config);
}

void attendance_free(struct attendance *self)
{
    tls_free(&self->tls);
    message_free(self->lineup);
}

int64_t attendance_tell_status(struct attendance *self)
{
    if (strcmp(self->status.text, self->told.text) == 0)
        return NEVER;
    if (clock_now_ms() < self->notice_ms)
        return self->notice_ms;
    print_notice("waiting at %s: %s", self->place.text, self->status.text);
    self->told = self->status;
    self->notice_ms = clock_now_ms() + self->notice_pause_ms;
    self->notice_pause_ms = doubled_pause_ms(self->notice_pause_ms, NOTICE_PAUSE_MAX_MS);
    return NEVER;
}

bool attendance_time_out(struct attendance *self)
{
    self->has_timed_out = true;
    /* A host that gives up first would otherwise take the cause with it. */
    struct fixed_text cause = self->status;
    if (*self->heard.text && strcmp(self->heard.text, self->status.text) != 0)
        cause = text_format("%s; before that, %s", self->status.text, self->heard.text);
    return print_error("waited %s in vain at %s: %s", duration_format(self->timeout_ms).text,
                       self->place.text, cause.text);
}

bool attendance_turn_back(const struct attendance *self, const char *reason)
{
    return print_error("this node has no place at %s: %s", self->place.text, reason);
}
