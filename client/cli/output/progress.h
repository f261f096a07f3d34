/* Looks a member up in a group's status. */
#ifndef CLIENT_CLI_OUTPUT_PROGRESS_H
#define CLIENT_CLI_OUTPUT_PROGRESS_H

#include <stdbool.h>

#include "client.pb-c.h"

/* NULL if it is not in the group. */
const Rg__Member *progress_member(const Rg__GroupStatus *group, uint32_t id);

/* For a walk over all ranks in order, with a cursor that starts at 0. NULL if its node has not reported. */
const Rg__Position *progress_next_position(const Rg__GroupStatus *group, size_t rank, size_t *cursor);

struct id_set {
    uint32_t *ids; /* ascending; the caller frees them */
    size_t count;
};

struct id_set id_set_from(const uint32_t *ids, size_t count);
bool id_set_has(struct id_set set, uint32_t id);

#endif
