/* Memory that is set aside, and handed back to malloc piece by piece when an allocation fails. It lets the
 * daemon finish what it has begun, while it refuses new work and drops its largest queues.
 * Each thread has its own, which is empty until it is filled: only the daemon's loop does that. */
#ifndef DAEMON_CORE_RESERVE_H
#define DAEMON_CORE_RESERVE_H

#include <stdbool.h>

enum {
    RESERVE_PIECE_BYTES = 1 << 20,
    RESERVE_PIECES = 40,
    /* Freed memory is scattered, or kept for threads' stacks, so the last few pieces may never come back. */
    RESERVE_PIECES_ENOUGH = 32,
    RESERVE_PIECES_VITAL = 16, /* only for allocations that cannot fail */
};

/* Takes as many of the missing pieces as can be had. */
void reserve_fill(void);
void reserve_close(void);

/* Frees one piece, so that a failed allocation can be tried again. The first spares the vital ones. */
bool reserve_lend(void);
bool reserve_spend(void);

/* While this holds, take on nothing that can be refused. */
bool memory_is_short(void);

#endif
