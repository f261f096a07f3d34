/* One NCCL communicator, from its build to its abort, which may begin while another thread is inside a call
 * on the communicator.
 *
 * THE ABORT HAS TWO HALVES. Inside an NCCL group, ncclCommAbort only raises the flag that ends the kernels,
 * and joins the job thread that NCCL has for a non-blocking call in progress. ncclGroupEnd then does the
 * freeing. The backend uses that to split the abort:
 *
 * 1. The first half starts at once and calls nothing of CUDA's. The application may be blocked in CUDA behind
 *    a kernel that waits for a dead member, and hold a lock of the driver's until the flag ends that kernel.
 * 2. The second half frees the communicator. It waits until the library says that no thread uses the
 *    communicator, and that options.view_ending has had its chance to destroy the CUDA graphs.
 *
 * THE JOB LOCK. Only NCCL's job thread makes the first half unsafe: the abort frees the job's record, and
 * NCCL keeps a pointer to it. ncclGroupEnd starts a job, and ncclCommGetAsyncError joins it. So an operation
 * makes both calls under a lock, and never once the abort has begun.
 *
 * Neither call waits for the device, with one exception. In a group on several communicators, the job thread
 * may free a destroyed graph's memory after it has reported success on the first communicator. If a kernel is
 * stuck, that free holds up the abort, and the member is excluded at the rebuild timeout. */
#ifndef CLIENT_BACKENDS_NCCL_COMMUNICATOR_H
#define CLIENT_BACKENDS_NCCL_COMMUNICATOR_H

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

#include "client/backends/nccl/background_call.h"

/* How far the builder thread has come with a communicator. An abort can begin in any phase. The phase then
 * stays as it is, and tells the abort's thread what to do with the child. */
enum communicator_phase {
    COMMUNICATOR_EMPTY,        /* the record has no communicator yet */
    COMMUNICATOR_INITIALIZING, /* in ncclCommInitRankConfig */
    COMMUNICATOR_JOINING,      /* in ncclCommGrow, as a new rank */
    COMMUNICATOR_READY,        /* built, and fit for the application's calls */
    COMMUNICATOR_SHRINKING,    /* the parent in ncclCommShrink, which is under way or has failed */
    COMMUNICATOR_GROWING,      /* the parent in ncclCommGrow, which is under way or has failed */
    COMMUNICATOR_REPLACED,     /* its child is built, and has a record of its own */
};

/* How far the abort has come. Unlike the phase, any thread may read this. */
enum abort_progress {
    ABORT_NOT_STARTED,
    ABORT_RAISING_FLAG, /* the first half is under way, and a kernel could still be launched */
    ABORT_FLAG_RAISED,  /* the kernels have been told to end, and no more can be launched */
    ABORT_FREED,        /* the second half has ended */
};

/* The record lives on the heap, because NCCL's threads write to comm and child after their call
 * has returned. */
struct nccl_communicator {
    struct ncclComm *comm;

    /* Copies, since the abort may outlive the backend's state. */
    struct nccl_library nccl;
    struct cuda_driver cuda;
    void *context;

    /* Written by the builder thread. */
    enum communicator_phase phase;
    struct ncclComm *child;            /* of a shrink or a grow, once NCCL has written it */
    int shrink_result;                 /* what ncclCommShrink returned */
    struct background_call *grow_call; /* a blocking call of the grow, which may need the abort to end it */
    struct abi_unique_id grow_id;

    /* Written by operations. */
    bool shares_jobs;          /* one NCCL group has had calls on this communicator and on others */
    bool was_captured;         /* a call on it went into a CUDA graph */
    bool has_untracked_kernel; /* a kernel has no event behind it, so only the abort's end shows its end */

    /* The abort. */
    _Atomic enum abort_progress abort_progress;
    bool has_abort_thread;
    pthread_t abort_thread;
    bool is_free_permitted; /* communicator_start_freeing has been called */
    sem_t free_permitted;   /* posted then, for the abort's thread */
};

/* Gives a record in the phase COMMUNICATOR_EMPTY, or NULL if memory is short. */
struct nccl_communicator *communicator_new(const struct nccl_library *nccl, const struct cuda_driver *cuda,
                                           void *context);

/* Only on the builder thread, and before the abort has begun. */
void communicator_set_phase(struct nccl_communicator *communicator, enum communicator_phase phase);

/* ncclCommGetAsyncError for operations, which can run beside an abort. Once an abort has begun, it gives
 * ABI_NCCL_IN_PROGRESS for as long as a kernel could still be launched, and then NCCL_WAS_ABORTED. */
int communicator_poll(struct nccl_communicator *communicator);

/* ncclGroupEnd, for this thread's outermost group, which has had calls on these communicators. If the abort
 * of any of them has begun, all the calls are dropped, and the result is NCCL_WAS_ABORTED. */
int communicators_end_group(const struct nccl_library *nccl, struct nccl_communicator *const *used,
                            size_t count);

/* Starts the first half of the abort, and does not wait. It does nothing if no thread can be started, so it
 * may be repeated. */
void communicator_start_abort(struct nccl_communicator *communicator);

/* Permits the second half, and starts the first if that has not begun. Call it when no thread is using
 * the communicator. It waits only if no thread can be started, and does nothing the second time. */
void communicator_start_freeing(struct nccl_communicator *communicator);

/* Gives up the record, after communicator_start_freeing. If the abort has not ended, its thread keeps the
 * record for good. */
void communicator_delete(struct nccl_communicator *communicator);

/* Gives up the record, and leaves the communicator as it is unless its freeing has started. The record stays
 * allocated if an abort or a shrink has begun, since a thread may still write to it. */
void communicator_leak(struct nccl_communicator *communicator);

#endif
