/* Cuts what a child writes to a pipe into lines, and reports them. */
#ifndef CLIENT_CLI_RUN_LINES_H
#define CLIENT_CLI_RUN_LINES_H

#include "client/cli/run/report.h"

enum { LINE_BYTES_MAX = 64 << 10 }; /* a longer line is reported in parts */

struct lines {
    int fd; /* -1 when closed */
    uint32_t member;
    int stream;
    char *pending;
    size_t length;
};

/* Returns the end for the child, which the caller closes, or -1 with errno set. */
int lines_open(struct lines *lines, uint32_t member, int stream);

/* Reads what the pipe holds now, and closes it at its end. */
void lines_read(struct lines *lines, struct report *report);

/* Reads what the pipe holds now, reports a last line that has no newline, and closes it. */
void lines_close(struct lines *lines, struct report *report);

#endif
