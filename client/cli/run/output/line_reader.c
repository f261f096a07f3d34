/* Reads a child's pipe or pseudoterminal without blocking. */
#include "client/cli/run/output/line_reader.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <termios.h>
#include <unistd.h>

#include "client/cli/errors.h"
#include "client/cli/run/output/tokens.h"

enum {
    BUFFER_BYTES = LINE_BYTES_MAX,
    TERMINAL_BYTES_MAX = 64 << 10, /* more than a pseudoterminal holds, which does not say how much that is */
    TERMINAL_SLOTS_MAX = 256,      /* a machine has 4,096 pseudoterminals for all its users */
    STDIO_BUFFER_BYTES = 4096,
    MEMBER_COLUMNS_MIN = 20,
};

static void start(struct line_reader *reader, int fd, uint32_t source, int stream)
{
    fcntl(fd, F_SETFL, O_NONBLOCK);
    *reader = (struct line_reader){
        .fd = fd,
        .source = source,
        .pending = allocated(malloc(BUFFER_BYTES)),
        .writer.draft = {.source = source, .stream = stream},
    };
}

int line_reader_open(struct line_reader *reader, uint32_t source, int stream)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return -1;
    start(reader, ends[0], source, stream);
    return ends[1];
}

/* Returns the child's end, or -1. It passes the bytes as they are, with no return before a newline. */
static int open_child_end(int fd)
{
    char path[PATH_MAX];
    struct termios modes;
    if (unlockpt(fd) != 0 || ptsname_r(fd, path, sizeof path) != 0 || tcgetattr(fd, &modes) != 0)
        return -1;
    modes.c_oflag &= ~(tcflag_t)OPOST;
    if (tcsetattr(fd, TCSANOW, &modes) != 0)
        return -1;
    return open(path, O_RDWR | O_NOCTTY | O_CLOEXEC);
}

static int open_terminal(struct line_reader *reader, uint32_t source, int stream)
{
    int fd = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return -1;
    int child_end = open_child_end(fd);
    if (child_end < 0) {
        close(fd);
        return -1;
    }
    start(reader, fd, source, stream);
    reader->is_terminal = true;
    return child_end;
}

/* A newcomer's label changes, and the user may resize the terminal. A line and its label just fit that. */
static void fit_label(struct line_reader *reader, const struct run_report *report)
{
    struct line_draft *draft = &reader->writer.draft;
    report_label(report, reader->source, draft->label);
    if (!reader->is_terminal)
        return;
    struct terminal_size outer = console_size_of(draft->stream);
    int columns = (int)outer.columns - (int)strlen(draft->label);
    struct winsize size = {.ws_row = (unsigned short)outer.rows,
                           .ws_col = (unsigned short)MAX(columns, MEMBER_COLUMNS_MIN)};
    ioctl(reader->fd, TIOCSWINSZ, &size);
}

static void note_log_failure(struct line_reader *reader, struct run_report *report)
{
    if (!reader->log.has_failed)
        report_log_failure(report, reader->log.path, errno);
    reader->log.has_failed = true;
}

int line_reader_open_member(struct line_reader *reader, struct run_report *report, uint32_t source,
                            int stream)
{
    const struct run_config *config = report->config;
    const struct run_job *job = report->job;
    uint32_t local_rank = job->processes[source].local_rank;
    bool is_shown = shown_output_has(&config->torchrun.shown, local_rank, stream);
    int child_end = -1;
    if (is_shown && !config->json && isatty(stream) && run_config_slots(config) <= TERMINAL_SLOTS_MAX)
        child_end = open_terminal(reader, source, stream);
    if (child_end < 0)
        child_end = line_reader_open(reader, source, stream);
    if (child_end < 0)
        return -1;
    reader->is_hidden = !is_shown;
    fit_label(reader, report);

    /* A full disk must not keep a replacement from starting. */
    if (*report->log_folder.path &&
        !log_file_open(&reader->log, &report->log_folder, job->restarts, local_rank, stream))
        note_log_failure(reader, report);
    return child_end;
}

static void pass_on(struct line_reader *reader, struct run_report *report, bool more_may_come)
{
    size_t at = 0;
    while (at < reader->length) {
        struct output_token token = token_first(reader->pending + at, reader->length - at, more_may_come);
        if (token.length == 0)
            break;
        console_add_token(&report->console, &reader->writer, &token);
        at += token.length;
    }
    reader->length -= at;
    memmove(reader->pending, reader->pending + at, reader->length);
}

/* False at the stream's end. Reads what was there at the start, and once more to see an end that follows. It
 * stops there, so that a fast writer cannot hold up the supervisor. */
static bool read_available(struct line_reader *reader, struct run_report *report, size_t *total)
{
    fit_label(reader, report);
    int available = TERMINAL_BYTES_MAX;
    if (!reader->is_terminal && ioctl(reader->fd, FIONREAD, &available) != 0)
        available = 0;
    *total = 0;
    do {
        char *fresh = reader->pending + reader->length;
        ssize_t got = read(reader->fd, fresh, BUFFER_BYTES - reader->length);
        if (got <= 0)
            return got < 0 && errno == EAGAIN;
        if (!log_file_write(&reader->log, fresh, got))
            note_log_failure(reader, report);
        if (!reader->is_hidden)
            reader->length += got;
        *total += got;
        pass_on(reader, report, true);
    } while (*total <= (size_t)available);
    return true;
}

static void finish(struct line_reader *reader, struct run_report *report)
{
    pass_on(reader, report, false);
    console_end_writer(&report->console, &reader->writer);
    if (!log_file_close(&reader->log))
        note_log_failure(reader, report);
    log_file_free(&reader->log);
    close(reader->fd);
    free(reader->pending);
    *reader = (struct line_reader){.fd = -1};
}

void line_reader_read(struct line_reader *reader, struct run_report *report)
{
    if (reader->fd < 0)
        return;
    size_t total;
    if (!read_available(reader, report, &total)) {
        finish(reader, report);
        return;
    }
    /* Such a buffer ends in the middle of a line because it was full, and not because the line is a prompt.
     */
    bool is_full_buffer = total % STDIO_BUFFER_BYTES == 0 && !reader->writer.draft.is_redrawn;
    if (!is_full_buffer && reader->source != FROM_DAEMON)
        console_pause_writer(&report->console, &reader->writer);
}

void line_reader_close(struct line_reader *reader, struct run_report *report)
{
    if (reader->fd < 0)
        return;
    size_t total;
    read_available(reader, report, &total);
    finish(reader, report);
}
