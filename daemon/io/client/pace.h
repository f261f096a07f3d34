/* How fast a client may send. One that is faster is read more slowly, which only it and its group feel. */
#ifndef DAEMON_IO_CLIENT_PACE_H
#define DAEMON_IO_CLIENT_PACE_H

#include <stdbool.h>
#include <stdint.h>

#include "client.pb-c.h"

/* A zeroed one has all of its credit. */
struct pace {
    uint64_t paid_until_us; /* the next message waits for this moment */
};

/* is_first: of the messages that were waiting. */
void pace_charge(struct pace *pace, const Rg__ToDaemon *message, bool is_first, uint64_t now_us);

#endif
