/* regroup report: how much GPU time was lost, and to what. */
#include <stdio.h>

#include "client/cli/command.h"
#include "client/cli/commands/report/core/document.h"
#include "client/cli/commands/report/page.h"
#include "client/cli/commands/report/sources.h"
#include "client/cli/commands/report/text.h"
#include "client/cli/errors.h"
#include "client/cli/exit_code.h"
#include "client/cli/input.h"
#include "client/cli/output/json.h"

static void print_document(json_t *document, const struct cli_arguments *arguments)
{
    if (arguments->values[OPTION_JSON]) {
        json_print(json_incref(document));
    } else if (arguments->values[OPTION_HTML]) {
        document_print_page(document);
    } else {
        struct cli_screen screen;
        screen_open(&screen, arguments, true);
        document_print_text(document, &screen);
        screen_close(&screen);
    }
}

int report_command(const struct cli_arguments *arguments)
{
    const char *const *values = arguments->values;
    struct report_history history = {.group = values[OPTION_GROUP]};
    if (!check_group_label(history.group) ||
        (values[OPTION_SINCE] && !parse_since(values[OPTION_SINCE], &history.since_us)))
        return CODE_USAGE;
    if (values[OPTION_JSON] && values[OPTION_HTML]) {
        print_error("--json and --html exclude each other");
        return CODE_USAGE;
    }
    if (history.since_us < 0)
        history.since_us = 0;

    history.events = allocated(json_array());
    const char *file = arguments->operands[0];
    int code = file ? history_read_file(&history, file) : history_read_daemon(&history, arguments);
    if (code == CODE_OK) {
        json_t *document = document_from_history(&history);
        print_document(document, arguments);
        json_decref(document);
    }
    json_decref(history.events);
    return code_after_flush(code);
}
