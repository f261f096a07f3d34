/* Fills in the template. Users' text enters it in two places: as JSON, which page.js turns into text nodes,
 * and as the text report, for a mail program that runs no scripts. */
#include "client/cli/commands/report/page.h"

#include <stdlib.h>
#include <string.h>

#include "client/cli/commands/report/text.h"
#include "client/cli/errors.h"
#include "client/cli/input.h"
#include "client/cli/output/json.h"

/* The files of page/, which cmake/embed.cmake turns into these. */
extern const char page_html[], page_css[], page_js[];

/* Only a '<' can end a script element or begin a comment in it, and JSON has one only inside a string. */
static void print_data(json_t *document)
{
    char *line = json_into_line(json_incref(document));
    for (const char *at = line; *at; at++) {
        if (*at == '<')
            fputs("\\u003c", stdout);
        else
            putchar(*at);
    }
    free(line);
}

static void print_text(const json_t *document)
{
    struct cli_screen screen = {0};
    screen.out = allocated(open_memstream(&screen.text, &screen.length));
    document_print_text(document, &screen);
    check_allocation(fclose(screen.out) == 0 && screen.text);
    for (const char *at = screen.text; *at; at++) {
        if (strchr("<>&", *at))
            printf("&#%d;", *at);
        else
            putchar(*at);
    }
    free(screen.text);
}

void document_print_page(json_t *document)
{
    for (const char *at = page_html; *at;) {
        if (skip_prefix(&at, "@STYLE@"))
            fputs(page_css, stdout);
        else if (skip_prefix(&at, "@SCRIPT@"))
            fputs(page_js, stdout);
        else if (skip_prefix(&at, "@DATA@"))
            print_data(document);
        else if (skip_prefix(&at, "@TEXT@"))
            print_text(document);
        else if (skip_prefix(&at, "@VERSION@"))
            fputs(REGROUP_VERSION, stdout);
        else
            putchar(*at++);
    }
}
