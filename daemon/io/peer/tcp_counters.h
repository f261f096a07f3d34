/* What the kernel has counted on a TCP connection. It is a file of its own because the kernel's header, which
 * has the counts, clashes with the C library's. */
#ifndef DAEMON_IO_PEER_TCP_COUNTERS_H
#define DAEMON_IO_PEER_TCP_COUNTERS_H

#include "daemon/core/link_quality.h"

/* All zeros if the kernel does not say. */
struct link_counters tcp_counters_read(int fd);

#endif
