/* Chooses how each stream is shared, and keeps the time for what is shown after a wait. */
#include "client/cli/run/output/console.h"

#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "client/cli/clock.h"

enum { FRAME_MS = 40 }; /* from a change of a live row to its drawing, in which its line may be finished */

struct terminal_size console_size_of(int fd)
{
    struct winsize size;
    if (ioctl(fd, TIOCGWINSZ, &size) != 0 || size.ws_row == 0 || size.ws_col == 0)
        return (struct terminal_size){.rows = 24, .columns = 80};
    return (struct terminal_size){.rows = size.ws_row, .columns = size.ws_col};
}

/* What goes into a pipe often comes out on the same terminal, as through tee, where drawing would erase
 * it. */
static void choose_drawn_streams(struct run_console *console)
{
    const char *kind = getenv("TERM");
    int fd = isatty(STDERR_FILENO) ? STDERR_FILENO : STDOUT_FILENO;
    int other_fd = fd == STDERR_FILENO ? STDOUT_FILENO : STDERR_FILENO;
    struct stat own, other;
    if (!isatty(fd) || (kind && strcmp(kind, "dumb") == 0) || fstat(fd, &own) != 0 ||
        fstat(other_fd, &other) != 0)
        return;
    bool is_same = isatty(other_fd) && other.st_rdev == own.st_rdev;
    if (!is_same && (isatty(other_fd) || S_ISFIFO(other.st_mode) || S_ISSOCK(other.st_mode)))
        return;
    console->is_drawn[fd] = true;
    console->is_drawn[other_fd] = is_same;
    terminal_init(&console->terminal, &console->queue, fd, console_size_of(fd));
}

static bool has_terminal(const struct run_console *console)
{
    return console->is_drawn[STDOUT_FILENO] || console->is_drawn[STDERR_FILENO];
}

void console_init(struct run_console *console, const struct console_options *options)
{
    *console = (struct run_console){.draw_ms = NEVER, .timer_ms = NEVER};
    write_queue_init(&console->queue);
    console->drafts = (struct draft_set){
        .queue = &console->queue,
        .may_leave_open = options->may_leave_open,
        .take_line = options->take_line,
        .context = options->context,
    };
    drafts_init(&console->drafts);
    if (options->is_for_people)
        choose_drawn_streams(console);
    /* Without it, an unfinished line waits for the supervisor's next turn. */
    console->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
}

void console_free(struct run_console *console)
{
    if (console->timer_fd >= 0)
        close(console->timer_fd);
    if (has_terminal(console))
        terminal_free(&console->terminal);
    write_queue_free(&console->queue);
}

bool console_is_one_terminal(const struct run_console *console)
{
    return console->is_drawn[STDOUT_FILENO] && console->is_drawn[STDERR_FILENO];
}

void console_add_line(struct run_console *console, int fd, const char *label, const char *text, size_t length)
{
    if (console->is_drawn[fd]) {
        terminal_add_line(&console->terminal, label, text, length);
        return;
    }
    drafts_close_open(&console->drafts);
    write_queue_add(&console->queue, fd, label, text, length, "\n");
}

static bool is_on_terminal(const struct run_console *console, const struct console_writer *writer)
{
    return console->is_drawn[writer->draft.stream] && *writer->draft.label;
}

void console_add_token(struct run_console *console, struct console_writer *writer,
                       const struct output_token *token)
{
    if (is_on_terminal(console, writer))
        terminal_write(&console->terminal, &writer->on_terminal, writer->draft.label, token);
    else
        drafts_write(&console->drafts, &writer->draft, token);
}

void console_pause_writer(struct run_console *console, struct console_writer *writer)
{
    if (!is_on_terminal(console, writer))
        drafts_pause(&console->drafts, &writer->draft, clock_now_ms());
}

void console_end_writer(struct run_console *console, struct console_writer *writer)
{
    if (is_on_terminal(console, writer))
        terminal_end_writer(&console->terminal, &writer->on_terminal);
    else
        drafts_end_writer(&console->drafts, &writer->draft);
}

bool console_is_empty(const struct run_console *console)
{
    return write_queue_pollfd(&console->queue).fd < 0;
}

bool console_is_full(const struct run_console *console)
{
    return console->queue.bytes >= CONSOLE_BYTES_MAX;
}

struct pollfd console_pollfd(const struct run_console *console)
{
    if (console_is_empty(console))
        return (struct pollfd){.fd = console->timer_fd, .events = POLLIN};
    return write_queue_pollfd(&console->queue);
}

static void write_queued(struct run_console *console)
{
    int error = write_queue_write(&console->queue);
    if (!console->write_error)
        console->write_error = error;
}

/* Finished lines are drawn at once. Live rows wait for a frame, and for the terminal to take the last one. */
static void draw_if_due(struct run_console *console, int64_t now_ms)
{
    struct shared_terminal *terminal = &console->terminal;
    if (!terminal->has_changed)
        return;
    console->draw_ms = earlier(console->draw_ms, now_ms + FRAME_MS);
    if (terminal->lines_finished == 0 && (now_ms < console->draw_ms || !console_is_empty(console)))
        return;
    terminal_set_size(terminal, console_size_of(terminal->fd));
    terminal_draw(terminal);
}

/* Setting the timer also takes back an expiry. */
static void set_timer(struct run_console *console, int64_t due_ms, int64_t now_ms)
{
    if (console->timer_fd < 0 || (due_ms == console->timer_ms && due_ms > now_ms))
        return;
    console->timer_ms = due_ms;
    struct itimerspec setting = {0};
    if (due_ms != NEVER) {
        int64_t wait_ms = due_ms > now_ms ? due_ms - now_ms : 1;
        setting.it_value = (struct timespec){.tv_sec = wait_ms / 1000, .tv_nsec = wait_ms % 1000 * 1000000};
    }
    timerfd_settime(console->timer_fd, 0, &setting, NULL);
}

void console_write(struct run_console *console)
{
    write_queued(console);
    int64_t now_ms = clock_now_ms();
    int64_t due_ms = drafts_tick(&console->drafts, now_ms);
    draw_if_due(console, now_ms);
    if (!console->terminal.has_changed)
        console->draw_ms = NEVER;
    write_queued(console);
    set_timer(console, earlier(due_ms, console->draw_ms), now_ms);
}
