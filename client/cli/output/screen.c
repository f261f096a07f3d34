#include "client/cli/output/screen.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "client/cli/command.h"
#include "proto/text.h"

#define CLEAR_SCREEN "\033[H\033[J"
#define PLAIN "\033[0m"

/* A redrawn page leaves a row for the remark that it was cut, and one for the cursor. */
enum { ROWS_RESERVED = 2 };

static bool output_is_terminal(void)
{
    const char *terminal = getenv("TERM");
    return isatty(STDOUT_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0);
}

void screen_open(struct screen *screen, const struct arguments *arguments, bool first)
{
    const char *refusal = getenv("NO_COLOR");
    *screen = (struct screen){.all = arguments->values[OPTION_ALL] != NULL,
                              .colour = output_is_terminal() && !(refusal && *refusal),
                              .redraws = output_is_terminal() && arguments->values[OPTION_WATCH]};
    screen->out = allocated(open_memstream(&screen->text, &screen->length));
    if (!first && !screen->redraws)
        fputc('\n', screen->out);
}

/* The bytes of the lines that fit the terminal. Trouble comes first, and must not scroll away. */
static size_t length_that_fits(const struct screen *screen)
{
    struct winsize window;
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) != 0 || window.ws_row <= ROWS_RESERVED || !window.ws_col)
        return screen->length;
    size_t at = 0, rows = ROWS_RESERVED;
    while (at < screen->length) {
        size_t width = strcspn(screen->text + at, "\n");
        rows += width ? (width + window.ws_col - 1) / window.ws_col : 1;
        if (rows > window.ws_row)
            return at;
        at += width + 1;
    }
    return screen->length;
}

void screen_close(struct screen *screen)
{
    allocated(fclose(screen->out) == 0 ? screen->text : NULL);
    size_t length = screen->redraws ? length_that_fits(screen) : screen->length;
    if (screen->redraws)
        fputs(CLEAR_SCREEN, stdout);
    fwrite(screen->text, 1, length, stdout);
    if (length < screen->length)
        puts("(more without --watch)");
    free(screen->text);
}

void screen_tinted(const struct screen *screen, enum tint tint, const char *text)
{
    static const char *const codes[] = {[TINT_BOLD] = "\033[1m",
                                        [TINT_RED] = "\033[31m",
                                        [TINT_YELLOW] = "\033[33m",
                                        [TINT_GREEN] = "\033[32m"};
    bool tinted = screen->colour && tint != TINT_NONE;
    fprintf(screen->out, "%s%s%s", tinted ? codes[tint] : "", text, tinted ? PLAIN : "");
}

void screen_line(const struct screen *screen, const char *format, ...)
{
    char *line;
    va_list values;
    va_start(values, format);
    int length = vasprintf(&line, format, values);
    va_end(values);
    line = allocated(length < 0 ? NULL : line);
    text_copy_printable(line, (size_t)length + 1, line);
    fprintf(screen->out, "%s\n", line);
    free(line);
}

size_t screen_room(const struct screen *screen, size_t count, size_t room)
{
    return screen->all || count < room ? count : room;
}

void screen_rest(const struct screen *screen, const char *label, size_t count)
{
    if (count > 0)
        screen_line(screen, "%s%zu more; see --all", label, count);
}
