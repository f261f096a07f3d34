/* Reads one stream of a child, and passes it on to the console and to its log file. */
#ifndef CLIENT_CLI_RUN_OUTPUT_LINE_READER_H
#define CLIENT_CLI_RUN_OUTPUT_LINE_READER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "client/cli/run/output/console.h"
#include "client/cli/run/output/log_files.h"
#include "client/cli/run/output/report.h"

/* It must not move while it is open. */
struct line_reader {
    int fd;           /* -1 when closed */
    uint32_t source;  /* the writer's index in the job, or FROM_DAEMON */
    bool is_terminal; /* a pseudoterminal, and not a pipe */
    bool is_hidden;   /* from the console, but not from the log file */
    char *pending;    /* the start of a code or a character whose end has yet to come */
    size_t length;    /* of that */
    struct console_writer writer;
    struct log_file log;
};

/* Opens a pipe. The stream is STDOUT_FILENO or STDERR_FILENO. Returns the end for the child, which the caller
 * closes, or -1 with errno set. */
int line_reader_open(struct line_reader *reader, uint32_t source, int stream);

/* Likewise for a member. If the launcher's stream is a terminal, the member gets a pseudoterminal, so that it
 * draws and colours its output as it would there. It also opens the member's log file. */
int line_reader_open_member(struct line_reader *reader, struct run_report *report, uint32_t source,
                            int stream);

/* Reads what is there now, and closes it at its end. */
void line_reader_read(struct line_reader *reader, struct run_report *report);

/* Reads what is there now, finishes a last line that has no newline, and closes it. */
void line_reader_close(struct line_reader *reader, struct run_report *report);

#endif
