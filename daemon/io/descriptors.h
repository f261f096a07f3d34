/* Shares out the daemon's descriptors, so that clients cannot take those that its log and its links need. */
#ifndef DAEMON_IO_DESCRIPTORS_H
#define DAEMON_IO_DESCRIPTORS_H

#include <stdbool.h>
#include <stddef.h>

/* How many each kind of connection leaves free. Under a limit of less than 256, in proportion. */
enum descriptor_margin { LEFT_BY_CLIENTS = 64, LEFT_BY_OPERATORS = 32, LEFT_BY_PEERS = 8 };

/* Each client takes two descriptors, and the usual soft limit is 1024. */
void descriptors_raise_limit(void);
size_t descriptors_limit(void);

/* For a descriptor that has just been opened. The kernel gives the lowest free number, so the margin is the
 * highest ones. */
bool descriptor_is_in_margin(int fd, enum descriptor_margin margin);

#endif
