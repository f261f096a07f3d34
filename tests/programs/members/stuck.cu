/* A member of test_stuck_calls.py. In step 3 the last member freezes, and the others block in CUDA, behind an
 * allreduce that waits for it. The mode says how.
 *
 *     stuck MODE
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <string>
#include <thread>

#include <regroup/nccl.h>

enum { STEPS = 6, TROUBLED_STEP = 3, COUNT = 256, BYTES = COUNT * sizeof(int) };
enum { MORE_THAN_A_QUEUE = 3000, MORE_THAN_THE_LIMIT = 140, GRAPH_LAUNCHES = 60, CALLS_IN_A_GRAPH = 40 };

/* A real model's capture takes this long, and NCCL frees an old communicator within it. */
enum { CAPTURE_US = 1500000 };

static std::string mode;
static regroup_group *group;
static cudaStream_t stream;
static int *own, *sum;
static std::atomic<cudaGraphExec_t> graph;

#define CHECK(call)                                                                                          \
    do {                                                                                                     \
        if (int result = (call)) {                                                                           \
            fprintf(stderr, "%s gave %d (%s)\n", #call, result, regroup_last_error());                       \
            _exit(EXIT_FAILURE);                                                                             \
        }                                                                                                    \
    } while (0)

__global__ void fill(int *values, int value)
{
    values[threadIdx.x] = value;
}

__global__ void never_launched_before(int *values)
{
    values[0] += 0;
}

__global__ void fault()
{
    __trap();
}

static regroup_result reduce(const regroup_view *view)
{
    return REGROUP_NCCL(view, stream, ncclAllReduce(own, sum, COUNT, ncclInt32, ncclSum, view->comm, stream));
}

static void drop_graph(const regroup_view *, void *)
{
    if (cudaGraphExec_t old = graph.exchange(nullptr))
        CHECK(cudaGraphExecDestroy(old));
}

static void capture(const regroup_view *view)
{
    drop_graph(view, nullptr);
    CHECK(cudaStreamBeginCapture(stream, mode == "capture-global" ? cudaStreamCaptureModeGlobal
                                                                  : cudaStreamCaptureModeThreadLocal));
    for (int i = 0; i < (mode == "graphs" ? CALLS_IN_A_GRAPH : 1); i++)
        reduce(view);
    if (mode.find("capture") == 0 && view->epoch > 1)
        usleep(CAPTURE_US);
    cudaGraph_t captured;
    cudaGraphExec_t exec;
    CHECK(cudaStreamEndCapture(stream, &captured));
    CHECK(cudaGraphInstantiateWithFlags(&exec, captured, 0));
    CHECK(cudaGraphDestroy(captured));
    graph = exec;
}

static void launch_graphs(const regroup_view *view, int launches)
{
    static uint64_t captured_epoch;
    if (view->epoch != captured_epoch)
        capture(view);
    captured_epoch = view->epoch;
    for (int i = 0; i < launches; i++)
        REGROUP_GRAPH_LAUNCH(view, stream, graph);
}

/* As a caching allocator does. */
static void take_all_memory()
{
    void *block;
    for (size_t bytes = 1 << 30; bytes >= 1 << 16; bytes /= 2)
        while (cudaMalloc(&block, bytes) == cudaSuccess)
            continue;
    cudaGetLastError();
}

static void fill_the_queue()
{
    for (int i = 0; i < MORE_THAN_A_QUEUE; i++)
        fill<<<1, 1, 0, stream>>>(own, 1);
}

static void copy_to_pageable_memory()
{
    int first;
    CHECK(cudaMemcpyAsync(&first, sum, sizeof first, cudaMemcpyDeviceToHost, stream));
}

/* Gives the number of calls that were made before the step was interrupted. */
static int call_until_interrupted(const regroup_view *view)
{
    int calls = 0;
    while (calls < MORE_THAN_A_QUEUE && reduce(view) == REGROUP_OK)
        calls++;
    return calls;
}

static void call_beside_a_blocked_thread(const regroup_view *view, void (*blocking)())
{
    std::thread other([blocking] {
        CHECK(cudaSetDevice(atoi(getenv("WORKER_DEVICE"))));
        blocking();
    });
    call_until_interrupted(view);
    other.join();
}

/* Says when it is past the library's limit on queued calls, and at the end how far it came. */
static void call_and_count(const regroup_view *view)
{
    auto started = std::chrono::steady_clock::now();
    for (int i = 0; i < MORE_THAN_THE_LIMIT; i++)
        CHECK(reduce(view));
    printf("past the limit\n");
    int calls = MORE_THAN_THE_LIMIT + call_until_interrupted(view);
    std::chrono::duration<double> taken = std::chrono::steady_clock::now() - started;
    printf("%d %f\n", calls, taken.count());
}

static void block_inside_a_group(const regroup_view *view)
{
    regroup_nccl_group_start(view);
    reduce(view);
    fill_the_queue();
    regroup_nccl_group_end(view);
}

/* The stream holds a kernel that waits for the frozen member. */
static void block(const regroup_view *view, void *spare_memory)
{
    if (mode == "sync")
        CHECK(cudaStreamSynchronize(stream));
    else if (mode == "memcpy")
        copy_to_pageable_memory();
    else if (mode == "free")
        CHECK(cudaFree(spare_memory));
    else if (mode == "lazy")
        never_launched_before<<<1, 1, 0, stream>>>(own);
    else if (mode == "launches")
        fill_the_queue();
    else if (mode == "thread")
        call_beside_a_blocked_thread(view, copy_to_pageable_memory);
    else if (mode == "full-queue")
        call_beside_a_blocked_thread(view, fill_the_queue);
    else if (mode == "calls")
        call_and_count(view);
    else if (mode == "group")
        block_inside_a_group(view);
    else if (mode == "graphs")
        launch_graphs(view, GRAPH_LAUNCHES);
}

static void make_trouble(const regroup_view *view)
{
    bool is_last = view->rank == view->size - 1;
    if (mode == "oom" && is_last) {
        regroup_report_broken(group, "a rebuild with everyone");
    } else if (mode == "fault" && is_last) {
        fault<<<1, 1, 0, stream>>>();
        pause(); /* so that only the library's own thread can find it */
    } else if (mode != "oom" && mode != "fault" && is_last) {
        raise(SIGSTOP);
    }
}

static void check_sum(const regroup_view *view)
{
    int values[COUNT];
    CHECK(cudaMemcpyAsync(values, sum, BYTES, cudaMemcpyDeviceToHost, stream));
    CHECK(cudaStreamSynchronize(stream));
    for (int value : values)
        CHECK(value != view->size * (int)(view->step + 1));
}

int main(int, char **argv)
{
    mode = argv[1];
    setvbuf(stdout, nullptr, _IOLBF, 0);
    CHECK(cudaSetDevice(atoi(getenv("WORKER_DEVICE"))));
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    void *spare_memory;
    CHECK(cudaMalloc(&own, BYTES));
    CHECK(cudaMalloc(&sum, BYTES));
    CHECK(cudaMalloc(&spare_memory, 64 << 20));

    regroup_options options = REGROUP_OPTIONS_INIT;
    options.backend = regroup_backend_nccl(nullptr);
    options.stateless = 1;
    options.view_ending = drop_graph;
    CHECK(regroup_join(&options, &group));

    bool uses_graphs = mode.find("graph") == 0 || mode.find("capture") == 0;
    const regroup_view *view = nullptr;
    while (regroup_step(group) < STEPS) {
        CHECK(regroup_begin(group, &view));
        bool is_troubled = view->step == TROUBLED_STEP && view->epoch == 1;
        fill<<<1, COUNT, 0, stream>>>(own, (int)view->step + 1);
        if (view->step == TROUBLED_STEP - 1 && mode.find("oom") == 0)
            take_all_memory();
        if (is_troubled && mode == "fault")
            reduce(view); /* the library looks only at a step that has made a call */
        if (is_troubled)
            make_trouble(view);
        if (uses_graphs)
            launch_graphs(view, 1);
        else
            reduce(view);
        if (is_troubled)
            block(view, spare_memory);
        if (regroup_commit(group, 0) == REGROUP_OK)
            check_sum(view);
    }
    printf("size %d, %s\n", view->size, view->shrunk ? "shrunk" : "afresh");
    CHECK(regroup_leave(group));
    return EXIT_SUCCESS;
}
