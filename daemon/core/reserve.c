#include "daemon/core/reserve.h"

#include <stdlib.h>

/* The pieces are never written, so they take address space and next to no RAM. */
static _Thread_local struct {
    void *pieces[RESERVE_PIECES];
    int count;
    bool is_open;
} reserve;

void reserve_fill(void)
{
    reserve.is_open = true;
    while (reserve.count < RESERVE_PIECES && (reserve.pieces[reserve.count] = malloc(RESERVE_PIECE_BYTES)))
        reserve.count++;
}

void reserve_close(void)
{
    while (reserve_spend())
        continue;
    reserve.is_open = false;
}

bool reserve_lend(void)
{
    return reserve.count > RESERVE_PIECES_VITAL && reserve_spend();
}

bool reserve_spend(void)
{
    if (reserve.count == 0)
        return false;
    free(reserve.pieces[--reserve.count]);
    return true;
}

bool memory_is_short(void)
{
    return reserve.is_open && reserve.count < RESERVE_PIECES_ENOUGH;
}
