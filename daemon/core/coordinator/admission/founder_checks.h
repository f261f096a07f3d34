/* Whether a founder may join, and if not, why. */
#ifndef DAEMON_CORE_COORDINATOR_ADMISSION_FOUNDER_CHECKS_H
#define DAEMON_CORE_COORDINATOR_ADMISSION_FOUNDER_CHECKS_H

#include "daemon/core/coordinator/admission/forming_group.h"

struct founder_refusal {
    Rg__Refusal__Code code;
    char why[TEXT_BYTES_MAX];
    bool explains_absence; /* it is worth telling the other founders, if they wait for this one in vain */
    bool is_restriction;   /* of restrictions.h */
};

/* running and forming are the user's groups of that name, and either may be NULL. */
bool founder_is_refused(const struct coordinator *coordinator, const struct stored_group *running,
                        const struct forming_group *forming, const char *node,
                        const Rg__ForwardedJoin *founder, struct founder_refusal *refusal);

#endif
