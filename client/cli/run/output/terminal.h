/* Several writers on one terminal, each as if it had the terminal to itself. No I/O but the queue.
 *
 * A writer's rows from its cursor on are live. They stay at the bottom, where they are drawn again as they
 * change, and everybody's finished lines go in above them. A writer that moves its cursor up, as nested
 * progress bars do, comes to its own earlier rows, as long as those are on the screen. */
#ifndef CLIENT_CLI_RUN_OUTPUT_TERMINAL_H
#define CLIENT_CLI_RUN_OUTPUT_TERMINAL_H

#include <locale.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

#include "client/cli/run/output/tokens.h"
#include "client/cli/run/output/write_queue.h"

enum { STYLE_BYTES_MAX = 128 };

/* It starts as all zeros, and must not move until terminal_end_writer. */
struct terminal_writer {
    struct terminal_row *row;    /* that has its cursor; NULL if that is under all its rows */
    bool has_returned;           /* to the row's start, so its next text replaces the row's */
    char style[STYLE_BYTES_MAX]; /* the codes since its last reset, with which each of its rows begins */
    size_t style_length;
};

struct terminal_size {
    uint32_t rows, columns;
};

TAILQ_HEAD(terminal_rows, terminal_row);

struct shared_terminal {
    struct write_queue *queue;
    int fd;
    struct terminal_size size;
    locale_t utf8; /* for the widths of characters; 0 if there is none */

    struct terminal_rows rows; /* those that can still be reached, as they were drawn, and then new ones */
    bool cursor_is_in_row;     /* the last that was drawn, and not under it */
    bool has_changed;          /* since the last draw */
    uint32_t lines_finished;   /* likewise */
};

void terminal_init(struct shared_terminal *terminal, struct write_queue *queue, int fd,
                   struct terminal_size size);
void terminal_free(struct shared_terminal *terminal);

/* A terminal wraps its lines anew as it is resized, so what has been drawn is then left alone. */
void terminal_set_size(struct shared_terminal *terminal, struct terminal_size size);

void terminal_write(struct shared_terminal *terminal, struct terminal_writer *writer, const char *label,
                    const struct output_token *token);

/* Its live rows stay as they are, as finished lines. */
void terminal_end_writer(struct shared_terminal *terminal, struct terminal_writer *writer);

/* A finished line of no writer's. */
void terminal_add_line(struct shared_terminal *terminal, const char *label, const char *text, size_t length);

/* Queues what has changed. Live rows for which the screen has no room are left out. */
void terminal_draw(struct shared_terminal *terminal);

#endif
