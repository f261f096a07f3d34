/* A forked child drops the sockets of the registered groups. */
#ifndef CLIENT_LIB_FORK_H
#define CLIENT_LIB_FORK_H

#include <regroup/regroup.h>

void fork_register(regroup_group *group);
void fork_unregister(regroup_group *group);

/* No thread forks between these two, so a child never finds a socket that is open and not yet recorded. Take
 * no lock and wait for nothing in between. */
void fork_hold_off(void);
void fork_allow(void);

#endif
