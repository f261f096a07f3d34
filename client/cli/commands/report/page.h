/* The report as one HTML page, which needs nothing else. */
#ifndef CLIENT_CLI_COMMANDS_REPORT_PAGE_H
#define CLIENT_CLI_COMMANDS_REPORT_PAGE_H

#include <jansson.h>

void document_print_page(json_t *document);

#endif
