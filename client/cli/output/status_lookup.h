/* Looks a member up in a group's status. */
#ifndef CLIENT_CLI_OUTPUT_STATUS_LOOKUP_H
#define CLIENT_CLI_OUTPUT_STATUS_LOOKUP_H

#include <stddef.h>
#include <stdint.h>

#include <stdbool.h>

#include "client.pb-c.h"

/* NULL if it is not in the group. */
const Rg__Member *status_find_member(const Rg__GroupStatus *group, uint32_t id);

/* What the member of that rank is doing, or NULL if its node has not reported. It is for a walk over all
 * ranks in order, with a cursor that starts at 0. */
const Rg__Position *status_next_position(const Rg__GroupStatus *group, size_t rank, size_t *cursor);

/* Whether the group has the option, and has formed, so that its members have buddies. */
bool status_has_buddies(const Rg__GroupStatus *group);

/* The rank of this rank's buddy, or -1. */
int status_buddy_of(const Rg__GroupStatus *group, size_t rank);

bool status_spans_nodes(const Rg__GroupStatus *group);
bool status_buddy_shares_node(const Rg__GroupStatus *group, size_t rank);

#endif
