/* The whole report, as --json prints it. The text and the page only lay it out, so all three agree. Users'
 * scripts read it: fields may be added, but never renamed or removed. */
#ifndef CLIENT_CLI_COMMANDS_REPORT_CORE_DOCUMENT_H
#define CLIENT_CLI_COMMANDS_REPORT_CORE_DOCUMENT_H

#include "client/cli/commands/report/core/history.h"

/* The caller frees it. */
json_t *document_from_history(const struct report_history *history);

#endif
