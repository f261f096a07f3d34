/* The launcher's stdout and stderr, which its own lines and those of all its children share. It never waits
 * for whoever reads them. terminal.h says how they share a terminal, and drafts.h anything else. */
#ifndef CLIENT_CLI_RUN_OUTPUT_CONSOLE_H
#define CLIENT_CLI_RUN_OUTPUT_CONSOLE_H

#include <poll.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "client/cli/run/output/drafts.h"
#include "client/cli/run/output/terminal.h"
#include "client/cli/run/output/write_queue.h"

enum { CONSOLE_BYTES_MAX = 1 << 20 };

/* One stream of one child. It starts as all zeros but for the draft's first three fields. */
struct console_writer {
    struct line_draft draft;
    struct terminal_writer on_terminal;
};

struct console_options {
    bool is_for_people;  /* and not JSON */
    bool may_leave_open; /* as in draft_set, and so are the next two */
    void (*take_line)(void *context, const struct output_line *line);
    void *context;
};

/* It must not move. */
struct run_console {
    struct write_queue queue;
    struct draft_set drafts;
    struct shared_terminal terminal; /* if a stream is drawn on it */
    bool is_drawn[3];                /* by descriptor */
    int64_t draw_ms;                 /* when its live rows are next drawn, or NEVER */
    int timer_fd;                    /* readable when those or a draft are due; -1 if there is none */
    int64_t timer_ms;                /* for which that is set, or NEVER */
    int write_error; /* the errno of the first write that failed although its reader had not gone, or 0 */
};

void console_init(struct run_console *console, const struct console_options *options);
void console_free(struct run_console *console);

/* Whether stdout and stderr are drawn on one terminal. */
bool console_is_one_terminal(const struct run_console *console);

/* That of the terminal behind a descriptor, or the usual one if it does not say. */
struct terminal_size console_size_of(int fd);

/* Queues the label, the text and a newline. */
void console_add_line(struct run_console *console, int fd, const char *label, const char *text,
                      size_t length);

void console_add_token(struct run_console *console, struct console_writer *writer,
                       const struct output_token *token);

/* The writer has said all that it has for now, so its unfinished line may be shown. */
void console_pause_writer(struct run_console *console, struct console_writer *writer);

void console_end_writer(struct run_console *console, struct console_writer *writer);

/* Call console_write first. */
bool console_is_empty(const struct run_console *console);

/* Past CONSOLE_BYTES_MAX, callers stop reading their sources, which then wait as for any slow reader. The
 * supervisor itself must not wait, or it could not pass on a signal. */
bool console_is_full(const struct run_console *console);

/* What to poll before the next console_write. */
struct pollfd console_pollfd(const struct run_console *console);

/* Writes what can be written now. Lines that a stream refuses, as a closed pipe does, are dropped. */
void console_write(struct run_console *console);

#endif
