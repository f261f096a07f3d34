/* Wakes threads that wait for news, also in another process. Unlike a condition variable it needs no lock and
 * holds no pointer, so the daemon can ring one in a page that it does not trust. */
#ifndef PROTO_BELL_H
#define PROTO_BELL_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct bell {
    _Atomic uint32_t word; /* twice the rings, plus one if somebody may be asleep */
};

/* Read this before looking for the news, and wait with it if there is none. */
static inline uint32_t bell_rings(const struct bell *bell)
{
    return bell->word / 2;
}

/* Returns whether bell_wake must follow. That can wait for an unlock: it does not touch the bell's memory. */
bool bell_ring(struct bell *bell);
void bell_wake(struct bell *bell);

/* May return early. Returns false at the deadline, which is on the monotonic clock, or UINT64_MAX for none.
 */
bool bell_wait(struct bell *bell, uint32_t rings, uint64_t deadline_us);

#endif
