/* A newcomer that waits for a place. admission/ writes this record, and changes/ offers it to the planner. */
#ifndef DAEMON_CORE_COORDINATOR_MODEL_SPARE_H
#define DAEMON_CORE_COORDINATOR_MODEL_SPARE_H

#include "daemon/core/coordinator/model/context.h"
#include "daemon/core/coordinator/planner/pending_changes.h"

struct spare {
    TAILQ_ENTRY(spare) link;
    uint32_t uid;
    Rg__Join *join;
    struct spare_candidate candidate;
    uint64_t arrived_us;
    uint64_t group_id;             /* 0 until it is enrolled with a group */
    char obstacle[TEXT_BYTES_MAX]; /* what would keep it from a vacancy; or empty */
    uint64_t passed_over_us;       /* since when its GPU has kept it from one; or 0 */
    bool is_held_back;             /* for its node's bad link, so it is not offered to the planner */
};

static inline bool spare_has_reservation(const struct spare *spare, uint64_t group_id)
{
    return spare->group_id == group_id && spare->candidate.is_reserved;
}

#endif
