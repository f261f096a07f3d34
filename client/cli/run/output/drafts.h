/* Several writers into a file or a pipe, where nothing can be taken back. No I/O but the queue.
 *
 * A writer's draft is its unfinished line, such as a progress bar or a prompt. One draft at a time is open:
 * it ends the output without a newline, and is added to, or drawn again after a carriage return, as its
 * writer goes on. Anybody else's line first closes it with a newline, so no line has two writers. The other
 * drafts wait, and take turns at being open. Each finished line comes whole, whatever was shown of it. */
#ifndef CLIENT_CLI_RUN_OUTPUT_DRAFTS_H
#define CLIENT_CLI_RUN_OUTPUT_DRAFTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

#include "client/cli/run/output/tokens.h"
#include "client/cli/run/output/write_queue.h"

enum output_line_end {
    LINE_FINISHED,
    LINE_TOO_LONG, /* the stream's next line continues it */
    LINE_DRAFT,    /* it will come again, changed or finished */
};

/* A line of a child's output, without its newline. */
struct output_line {
    uint32_t source; /* the writer's index in the job, or FROM_DAEMON */
    int stream;      /* STDOUT_FILENO or STDERR_FILENO */
    const char *text;
    size_t length;
    enum output_line_end end;
};

/* It starts as all zeros but for the first three fields, and must not move until drafts_end_writer. */
struct line_draft {
    uint32_t source;
    int stream;
    char label[LABEL_BYTES]; /* if it is empty, the lines are not printed, but handed to take_line */

    char *text;
    size_t length;
    size_t shown; /* of that length */

    bool has_returned;   /* to the line's start, so the next text replaces all before */
    size_t returned_at;  /* the length at that moment; codes may have followed */
    bool is_redrawn;     /* some text has come after a return, as in a progress bar */
    uint32_t column;     /* of its cursor, at the least */
    uint32_t rows_above; /* how far its cursor is above its last row, as between nested bars */
    bool has_only_moved; /* there has been no text since its cursor changed rows */

    TAILQ_ENTRY(line_draft) link; /* while it waits to be shown */
    bool is_waiting;
    int64_t due_ms;
};

struct draft_set {
    struct write_queue *queue;
    bool may_leave_open; /* not if another process merges this output with that of others */
    void (*take_line)(void *context, const struct output_line *line);
    void *context;

    struct line_draft *open;          /* or NULL */
    TAILQ_HEAD(, line_draft) waiting; /* by due_ms */
    int64_t next_turn_ms;
};

/* The caller sets the first four fields. */
void drafts_init(struct draft_set *drafts);

void drafts_write(struct draft_set *drafts, struct line_draft *draft, const struct output_token *token);

/* The writer has said all that it has for now, so its draft is shown, at once or in its turn. */
void drafts_pause(struct draft_set *drafts, struct line_draft *draft, int64_t now_ms);

/* Finishes its last line. */
void drafts_end_writer(struct draft_set *drafts, struct line_draft *draft);

/* Call it before anything else is queued. */
void drafts_close_open(struct draft_set *drafts);

/* Shows the drafts that are due. Returns when the next one is, or NEVER. */
int64_t drafts_tick(struct draft_set *drafts, int64_t now_ms);

#endif
