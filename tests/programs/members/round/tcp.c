/* The member's collectives on the TCP backend. */
#include <regroup/tcp.h>

#include "member.h"

static int64_t sums[SUMS_MAX];

const regroup_backend *backend_start(void)
{
    return regroup_backend_tcp();
}

regroup_result backend_reduce(const regroup_view *among, int sum)
{
    sums[sum] = INT64_C(1) << view->members[view->rank].id;
    return regroup_tcp_allreduce(among, &sums[sum], &sums[sum], 1, REGROUP_I64, REGROUP_SUM);
}

regroup_result backend_reduce_together(const regroup_view *const *among, int count)
{
    regroup_result result = REGROUP_OK;
    for (int i = 0; i < count && result == REGROUP_OK; i++)
        result = backend_reduce(among[i], i);
    return result;
}

int64_t backend_read(int sum)
{
    return sums[sum];
}

void backend_block(void)
{
}
