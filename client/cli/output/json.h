/* The JSON forms of docs/reference/cli.md. Fields may be added, but never renamed or removed. */
#ifndef CLIENT_CLI_OUTPUT_JSON_H
#define CLIENT_CLI_OUTPUT_JSON_H

#include <jansson.h>

#include "client.pb-c.h"

/* A string of any bytes, with U+FFFD for each that is not part of valid UTF-8. */
json_t *json_from_bytes(const char *bytes, size_t length);
json_t *json_from_text(const char *text);

json_t *json_from_event(const Rg__Event *event);
json_t *json_from_status(const Rg__Status *status);
json_t *json_from_nodes(const Rg__Nodes *nodes);

/* Consumes the value. The caller frees the line, which has no newline. */
char *json_into_line(json_t *value);

/* Consumes the value, and prints it as a line of stdout. */
void json_print(json_t *value);

#endif
