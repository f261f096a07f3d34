/* The two state machines of a communicator, and the thread that aborts it. communicator.h gives
 * the design. */
#include "client/backends/nccl/communicator.h"

#include <assert.h>
#include <stdlib.h>

#include "client/backends/nccl/backoff.h"
#include "client/backends/nccl/errors.h"
#include "proto/transitions.h"

static const state_set phase_transitions[] = {
    /* An init begins, a new rank joins a grow, or the record takes over a parent's finished child. */
    [COMMUNICATOR_EMPTY] = TO(COMMUNICATOR_INITIALIZING) | TO(COMMUNICATOR_JOINING) | TO(COMMUNICATOR_READY),
    /* NCCL reports success. */
    [COMMUNICATOR_INITIALIZING] = TO(COMMUNICATOR_READY),
    [COMMUNICATOR_JOINING] = TO(COMMUNICATOR_READY),
    /* The next view is built from this communicator. */
    [COMMUNICATOR_READY] = TO(COMMUNICATOR_SHRINKING) | TO(COMMUNICATOR_GROWING),
    /* The child is built. There is no way back after a failure: NCCL keeps the error on the parent, and the
     * messages that are left of one attempt would match the next. */
    [COMMUNICATOR_SHRINKING] = TO(COMMUNICATOR_REPLACED),
    [COMMUNICATOR_GROWING] = TO(COMMUNICATOR_REPLACED),
    [COMMUNICATOR_REPLACED] = FINAL_STATE,
};

static const state_set abort_transitions[] = {
    /* The abort's thread is started. Without a thread, the builder raises the flag itself, at a time when no
     * operation runs that could see the step between. */
    [ABORT_NOT_STARTED] = TO(ABORT_RAISING_FLAG) | TO(ABORT_FLAG_RAISED),
    /* The first half ends, or the thread could not be started. */
    [ABORT_RAISING_FLAG] = TO(ABORT_FLAG_RAISED) | TO(ABORT_NOT_STARTED),
    /* The second half ends. */
    [ABORT_FLAG_RAISED] = TO(ABORT_FREED),
    [ABORT_FREED] = FINAL_STATE,
};

/* There is one lock for the process, since an NCCL group can span communicators. */
static pthread_mutex_t job_lock = PTHREAD_MUTEX_INITIALIZER;

/* The number of aborts that may be joining a job thread that works on several communicators. */
static atomic_int aborts_joining_shared_jobs;

void communicator_set_phase(struct nccl_communicator *communicator, enum communicator_phase phase)
{
    /* The abort's thread reads the phase without a lock. */
    assert(communicator->abort_progress == ABORT_NOT_STARTED);
    assert(TRANSITION_IS_ALLOWED(phase_transitions, communicator->phase, phase));
    communicator->phase = phase;
}

static void set_abort_progress(struct nccl_communicator *communicator, enum abort_progress progress)
{
    enum abort_progress before = atomic_exchange(&communicator->abort_progress, progress);
    assert(TRANSITION_IS_ALLOWED(abort_transitions, before, progress));
}

struct nccl_communicator *communicator_new(const struct nccl_library *nccl, const struct cuda_driver *cuda,
                                           void *context)
{
    struct nccl_communicator *communicator = malloc(sizeof *communicator);
    if (!communicator)
        return NULL;
    *communicator = (struct nccl_communicator){.nccl = *nccl,
                                               .cuda = *cuda,
                                               .context = context,
                                               .phase = COMMUNICATOR_EMPTY,
                                               .abort_progress = ABORT_NOT_STARTED};
    sem_init(&communicator->free_permitted, 0, 0);
    return communicator;
}

int communicator_poll(struct nccl_communicator *communicator)
{
    int result = NCCL_WAS_ABORTED;
    /* The lock keeps an abort from beginning between the test and the call. */
    pthread_mutex_lock(&job_lock);
    enum abort_progress progress = communicator->abort_progress;
    if (progress == ABORT_NOT_STARTED)
        result = nccl_async_result(&communicator->nccl, communicator->comm);
    else if (progress == ABORT_RAISING_FLAG)
        result = ABI_NCCL_IN_PROGRESS;
    pthread_mutex_unlock(&job_lock);
    return result;
}

static bool any_abort_has_begun(struct nccl_communicator *const *communicators, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (communicators[i]->abort_progress != ABORT_NOT_STARTED)
            return true;
    }
    return false;
}

int communicators_end_group(const struct nccl_library *nccl, struct nccl_communicator *const *used,
                            size_t count)
{
    pthread_mutex_lock(&job_lock);
    bool is_aborted = any_abort_has_begun(used, count);
    if (is_aborted) {
        /* NCCL has no call to cancel a group, but it drops a group in which a call has failed. */
        nccl->send(NULL, 0, ABI_NCCL_UINT8, 0, NULL, NULL);
    } else if (count > 1) {
        /* This is noted under the lock and before the job starts, so every abort that meets the job
         * sees it. */
        for (size_t i = 0; i < count; i++)
            used[i]->shares_jobs = true;
    }
    int result = nccl->group_end();
    pthread_mutex_unlock(&job_lock);
    return is_aborted ? NCCL_WAS_ABORTED : result;
}

/* The first half of the abort. It leaves an NCCL group open on this thread, which defers the freeing. */
static void raise_abort_flag(struct nccl_communicator *communicator)
{
    const struct nccl_library *nccl = &communicator->nccl;
    nccl->group_start();
    if (communicator->shares_jobs)
        atomic_fetch_add(&aborts_joining_shared_jobs, 1);
    nccl->abort(communicator->comm);
    if (communicator->shares_jobs)
        atomic_fetch_sub(&aborts_joining_shared_jobs, 1);

    /* A grow's blocking call uses the parent and writes the child. The parent's flag ends that call, and only
     * then can the child be read. The child's job thread uses the parent too, so the child is aborted inside
     * this group, before anything is freed. */
    uint64_t since_us = monotonic_us();
    while (background_call_is_running(communicator->grow_call))
        poll_backoff(since_us);
    background_call_release(&communicator->grow_call);
    if (communicator->phase == COMMUNICATOR_GROWING && communicator->child)
        nccl->abort(communicator->child);

    /* Of the aborts that share a job thread, NCCL makes only the first to arrive wait for it. Until that one
     * has returned, the job thread could still launch a kernel on this communicator. */
    while (communicator->shares_jobs && aborts_joining_shared_jobs > 0)
        poll_backoff(since_us);
    set_abort_progress(communicator, ABORT_FLAG_RAISED);
}

/* The second half of the abort. It must run on the thread of the first, since an NCCL group belongs to a
 * thread. It blocks for as long as a kernel is stuck, or a CUDA graph that captured the
 * communicator exists. */
static void free_in_nccl(struct nccl_communicator *communicator)
{
    assert(communicator->is_free_permitted);
    /* This is the thread's first call into CUDA. Before the flag was raised it could have blocked. */
    cuda_prepare_thread(&communicator->cuda, communicator->context);
    communicator->nccl.group_end();

    /* A shrink's child goes after its parent. The parent's abort ends the job thread that writes the child,
     * and the parent keeps a pointer into a child that has failed. */
    if (communicator->phase == COMMUNICATOR_SHRINKING && communicator->child)
        communicator->nccl.abort(communicator->child);
    set_abort_progress(communicator, ABORT_FREED);
}

static void *run_abort(void *argument)
{
    struct nccl_communicator *communicator = argument;
    raise_abort_flag(communicator);
    while (sem_wait(&communicator->free_permitted) != 0)
        continue;
    free_in_nccl(communicator);
    return NULL;
}

void communicator_start_abort(struct nccl_communicator *communicator)
{
    if (communicator->has_abort_thread)
        return;
    /* The state moves before the thread starts, since the thread moves it on. The lock is held throughout, so
     * that no operation sees an abort that is then taken back. */
    pthread_mutex_lock(&job_lock);
    set_abort_progress(communicator, ABORT_RAISING_FLAG);
    if (pthread_create(&communicator->abort_thread, NULL, run_abort, communicator) == 0)
        communicator->has_abort_thread = true;
    else
        set_abort_progress(communicator, ABORT_NOT_STARTED);
    pthread_mutex_unlock(&job_lock);
}

void communicator_start_freeing(struct nccl_communicator *communicator)
{
    if (communicator->is_free_permitted)
        return;
    /* The permission comes first, because an abort on this thread would otherwise wait for it for ever. */
    communicator->is_free_permitted = true;
    sem_post(&communicator->free_permitted);
    communicator_start_abort(communicator);
    if (!communicator->has_abort_thread)
        run_abort(communicator); /* this is slow, but the kernels must stop */
}

void communicator_delete(struct nccl_communicator *communicator)
{
    assert(communicator->is_free_permitted);
    if (communicator->abort_progress != ABORT_FREED) {
        pthread_detach(communicator->abort_thread);
        return;
    }
    if (communicator->has_abort_thread)
        pthread_join(communicator->abort_thread, NULL);
    free(communicator);
}

void communicator_leak(struct nccl_communicator *communicator)
{
    if (communicator->is_free_permitted)
        communicator_delete(communicator);
    else if (communicator->has_abort_thread)
        pthread_detach(communicator->abort_thread);
    else if (communicator->phase == COMMUNICATOR_READY)
        free(communicator);
}
