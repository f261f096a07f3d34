/* The member's collectives on NCCL. */
#include <stdio.h>
#include <stdlib.h>

#include <regroup/nccl.h>

#include "member.h"

enum { STREAMS = 4 };

static cudaStream_t streams[STREAMS];
static int64_t *sums; /* on the device */
static int64_t *own;  /* pinned, so that no copy from it waits for a stream */

static void check(cudaError_t result)
{
    if (result != cudaSuccess) {
        fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(result));
        exit(EXIT_FAILURE);
    }
}

const regroup_backend *backend_start(void)
{
    const char *device = getenv("WORKER_DEVICE");
    check(cudaSetDevice(device ? (int)strtol(device, NULL, 10) : 0));
    for (int i = 0; i < STREAMS; i++)
        check(cudaStreamCreateWithFlags(&streams[i], cudaStreamNonBlocking));
    check(cudaMalloc((void **)&sums, SUMS_MAX * sizeof *sums));
    check(cudaMallocHost((void **)&own, sizeof *own));
    *own = 0;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.minCTAs = 1;
    config.maxCTAs = 1;
    return regroup_backend_nccl(&config);
}

regroup_result backend_reduce(const regroup_view *among, int sum)
{
    if (*own == 0)
        *own = INT64_C(1) << view->members[view->rank].id;
    cudaStream_t stream = streams[sum % STREAMS];
    check(cudaMemcpyAsync(&sums[sum], own, sizeof *own, cudaMemcpyHostToDevice, stream));
    return REGROUP_NCCL(among, stream,
                        ncclAllReduce(&sums[sum], &sums[sum], 1, ncclInt64, ncclSum, among->comm, stream));
}

regroup_result backend_reduce_together(const regroup_view *const *among, int count)
{
    regroup_nccl_group_start(view);
    for (int i = 0; i < count; i++)
        backend_reduce(among[i], i);
    return regroup_nccl_group_end(view);
}

int64_t backend_read(int sum)
{
    int64_t read;
    check(cudaMemcpy(&read, &sums[sum], sizeof read, cudaMemcpyDeviceToHost));
    return read;
}

/* A free waits for the whole device, and holds up other threads' calls meanwhile. */
void backend_block(void)
{
    void *memory;
    check(cudaMalloc(&memory, 1));
    fputs("blocks in CUDA\n", stderr);
    check(cudaFree(memory));
}
