/* One of the two ranks of bench/calls.py, which describes its commands.
 *
 * Usage: bench_nccl_calls (regroup | blocking | nonblocking) FOLDER RANK CALLS
 *
 * The last two are NCCL alone, on such a communicator. */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <regroup/nccl.h>

#include "../members/board.h"
#include "mailbox.h"
#include "system.h"

enum { SIZE = 2, ELEMENTS = 256 };

static cudaStream_t stream;
static float *operand;

static regroup_group *group; /* NULL for NCCL alone */
static const regroup_view *view;

static ncclComm_t bare_comm;

void require(bool condition, const char *otherwise)
{
    if (condition)
        return;
    fprintf(stderr, "bench_nccl_calls: %s\n", otherwise);
    _exit(1);
}

static void check_cuda(cudaError_t result)
{
    require(result == cudaSuccess, cudaGetErrorString(result));
}

static void check_regroup(regroup_result result)
{
    require(result == REGROUP_OK, regroup_last_error());
}

/* A blocking communicator never gives ncclInProgress, and so is never polled. */
static void complete(ncclResult_t result)
{
    while (result == ncclInProgress) {
        sched_yield();
        require(ncclCommGetAsyncError(bare_comm, &result) == ncclSuccess, "cannot poll the communicator");
    }
    require(result == ncclSuccess, ncclGetErrorString(result));
}

static void init_bare(const char *folder, int rank, bool is_blocking)
{
    int ids = mailbox_open(folder, "ids");
    ncclUniqueId id;
    if (rank == 0) {
        complete(ncclGetUniqueId(&id));
        mailbox_post(ids, &id, sizeof id, SIZE - 1);
    } else {
        mailbox_take(ids, &id, sizeof id);
    }
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = is_blocking;
    complete(ncclCommInitRankConfig(&bare_comm, SIZE, id, rank, &config));
}

static void join(void)
{
    regroup_options options = REGROUP_OPTIONS_INIT;
    options.backend = regroup_backend_nccl(NULL);
    check_regroup(regroup_join(&options, &group));
}

static void allreduce(void)
{
    if (group)
        check_regroup(REGROUP_NCCL(
            view, stream, ncclAllReduce(operand, operand, ELEMENTS, ncclFloat, ncclMax, view->comm, stream)));
    else
        complete(ncclAllReduce(operand, operand, ELEMENTS, ncclFloat, ncclMax, bare_comm, stream));
}

/* Gives the microseconds for each call. */
static double enqueue(int rank, int calls)
{
    float own = (float)rank;
    check_cuda(cudaMemcpyAsync(operand, &own, sizeof own, cudaMemcpyHostToDevice, stream));
    check_cuda(cudaStreamSynchronize(stream));
    if (group)
        check_regroup(regroup_begin(group, &view));
    long long began_ns = board_now_ns();
    for (int call = 0; call < calls; call++)
        allreduce();
    return (double)(board_now_ns() - began_ns) / 1000 / calls;
}

/* Gives the result. */
static float finish(void)
{
    if (group)
        check_regroup(regroup_commit(group, 0));
    float highest;
    check_cuda(cudaMemcpyAsync(&highest, operand, sizeof highest, cudaMemcpyDeviceToHost, stream));
    check_cuda(cudaStreamSynchronize(stream));
    return highest;
}

static int number(const char *text)
{
    char *end = NULL;
    long value = text ? strtol(text, &end, 10) : -1;
    require(value >= 0 && value <= 1000 && end != text && !*end, "expected a number from 0 to 1000");
    return (int)value;
}

int main(int argc, char **argv)
{
    require(argc == 5, "usage: bench_nccl_calls (regroup | blocking | nonblocking) FOLDER RANK CALLS");
    int rank = number(argv[3]);
    int calls = number(argv[4]);
    check_cuda(cudaSetDevice(number(getenv("WORKER_DEVICE"))));
    check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    check_cuda(cudaMalloc((void **)&operand, ELEMENTS * sizeof *operand));
    if (strcmp(argv[1], "regroup") == 0)
        join();
    else
        init_bare(argv[2], rank, strcmp(argv[1], "blocking") == 0);

    char command[16];
    while (fgets(command, sizeof command, stdin)) {
        printf("%f\n", strcmp(command, "enqueue\n") == 0 ? enqueue(rank, calls) : finish());
        fflush(stdout);
    }
    _exit(0);
}
