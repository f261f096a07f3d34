/* A backend as a user might write it. Its build only checks that the members have the same token. */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include <regroup/backend.h>

#include "member.h"

static atomic_int live_count;

static regroup_result open_state(const regroup_backend *backend, void **state)
{
    *state = calloc(1, sizeof(bool));
    return *state ? REGROUP_OK : regroup_fail(REGROUP_FAILED, "out of memory");
}

static bool can_shrink(void *state)
{
    return false;
}

static void stop(void *state)
{
    bool *is_live = state;
    live_count -= *is_live;
    *is_live = false;
}

static regroup_result build(void *state, const regroup_build *request, void **comm)
{
    stop(state);
    regroup_build_stopped(request);
    uint8_t token[REGROUP_TOKEN_BYTES];
    regroup_result result = REGROUP_OK;
    if (request->rank == 0)
        result = regroup_build_put(request, "token", request->token, sizeof token);
    if (result == REGROUP_OK)
        result = regroup_build_get(request, "token", token, sizeof token);
    if (result)
        return result;
    if (memcmp(token, request->token, sizeof token) != 0)
        return regroup_fail(REGROUP_FAILED, "rank 0 has another token");
    *(bool *)state = true;
    live_count++;
    *comm = state;
    return REGROUP_OK;
}

const regroup_backend *own_backend(void)
{
    static const regroup_backend backend = {.struct_size = sizeof backend,
                                            .name = "own",
                                            .open = open_state,
                                            .can_shrink = can_shrink,
                                            .build = build,
                                            .stop = stop,
                                            .close = free};
    return &backend;
}

int own_backend_live_count(void)
{
    return live_count;
}
