/* A page of text for people: coloured on a terminal, and redrawn in place under --watch. */
#ifndef CLIENT_CLI_OUTPUT_SCREEN_H
#define CLIENT_CLI_OUTPUT_SCREEN_H

#include <stdbool.h>
#include <stdio.h>

#include "client/cli/arguments.h"

enum { WATCH_INTERVAL_MS = 1000 };

enum tint { TINT_NONE, TINT_BOLD, TINT_RED, TINT_YELLOW, TINT_GREEN };

struct screen {
    FILE *out;
    bool all; /* nothing is to be left out */
    bool colour, redraws;
    char *text;
    size_t length;
};

/* Begins a page, which must stay where it is until screen_close has put it on stdout. */
void screen_open(struct screen *screen, const struct arguments *arguments, bool first);
void screen_close(struct screen *screen);

void screen_tinted(const struct screen *screen, enum tint tint, const char *text);

/* One line of printable ASCII. */
__attribute__((format(printf, 2, 3))) void screen_line(const struct screen *screen, const char *format, ...);

/* How many of the count to show, if there is usually room for so many. */
size_t screen_room(const struct screen *screen, size_t count, size_t room);

/* After a list that was cut short, says how many are missing. */
void screen_rest(const struct screen *screen, const char *label, size_t count);

#endif
