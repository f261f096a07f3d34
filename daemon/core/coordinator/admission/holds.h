/* The nodes whose newcomers a group does without for now, since they would bring a bad link back into it, or
 * the node is quarantined. A group that is waiting for newcomers takes them all the same. */
#ifndef DAEMON_CORE_COORDINATOR_ADMISSION_HOLDS_H
#define DAEMON_CORE_COORDINATOR_ADMISSION_HOLDS_H

#include "daemon/core/coordinator/model/group_state.h"

/* For a new coordinator, from the group's events. */
void holds_recall(const struct coordinator *coordinator, struct group_state *group,
                  const struct stored_group *stored);

/* Also adds the nodes that went with the new view. */
void holds_carry_over(const struct coordinator *coordinator, struct group_state *previous,
                      struct group_state *group);

/* Writes why only if they do. */
bool holds_apply_to(const struct coordinator *coordinator, const struct group_state *group, const char *node,
                    char why[TEXT_BYTES_MAX]);

#endif
