/* The report for a terminal. */
#ifndef CLIENT_CLI_COMMANDS_REPORT_TEXT_H
#define CLIENT_CLI_COMMANDS_REPORT_TEXT_H

#include <jansson.h>

#include "client/cli/output/screen.h"

void document_print_text(const json_t *document, const struct cli_screen *screen);

#endif
