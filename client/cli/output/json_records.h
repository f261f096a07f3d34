/* The JSON forms of the daemon's answers. Users' scripts read them, so fields and their values may be added,
 * but never renamed or removed. */
#ifndef CLIENT_CLI_OUTPUT_JSON_RECORDS_H
#define CLIENT_CLI_OUTPUT_JSON_RECORDS_H

#include <jansson.h>

#include "client.pb-c.h"

json_t *json_from_event(const Rg__Event *event);
json_t *json_from_status(const Rg__Status *status);
json_t *json_from_nodes(const Rg__Nodes *nodes);

/* Adds "uid" and "user". */
void json_put_owner(json_t *object, uint32_t uid);

#endif
