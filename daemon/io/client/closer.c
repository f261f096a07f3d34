#include "daemon/io/client/closer.h"

#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <time.h>
#include <unistd.h>

#include "daemon/core/base.h"

enum { STACK_BYTES = 256 << 10, NUDGE_NS = 1000000 };

#ifndef sigev_notify_thread_id
#define sigev_notify_thread_id _sigev_un._tid
#endif

/* Static, since a thread can outlast the loop. */
static struct {
    pthread_mutex_t mutex;
    int *waiting; /* open descriptors, so their limit is the bound */
    size_t count, capacity;
    size_t threads, busy_threads;
} closer = {.mutex = PTHREAD_MUTEX_INITIALIZER};

static void on_nudge(int number)
{
}

/* A socket stops lingering when its closer gets a signal. */
static bool start_nudges(timer_t *timer)
{
    sigaction(SIGRTMIN, &(struct sigaction){.sa_handler = on_nudge, .sa_flags = SA_RESTART}, NULL);
    sigset_t nudge;
    sigemptyset(&nudge);
    sigaddset(&nudge, SIGRTMIN);
    pthread_sigmask(SIG_UNBLOCK, &nudge, NULL);
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGRTMIN};
    event.sigev_notify_thread_id = gettid();
    if (timer_create(CLOCK_MONOTONIC, &event, timer) != 0)
        return false;
    timer_settime(*timer, 0, &(struct itimerspec){{0, NUDGE_NS}, {0, NUDGE_NS}}, NULL);
    return true;
}

static void *close_all(void *unused)
{
    timer_t timer;
    bool is_nudged = start_nudges(&timer);
    pthread_mutex_lock(&closer.mutex);
    while (closer.count > 0) {
        int fd = closer.waiting[--closer.count];
        closer.busy_threads++;
        pthread_mutex_unlock(&closer.mutex);
        close(fd);
        pthread_mutex_lock(&closer.mutex);
        closer.busy_threads--;
    }
    closer.threads--;
    pthread_mutex_unlock(&closer.mutex);
    if (is_nudged)
        timer_delete(timer);
    return NULL;
}

/* Other signals stay with the loop's thread. */
static bool start_thread(void)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    bool started = pthread_create(&thread, &attributes, close_all, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return started;
}

void closer_take(int fd)
{
    pthread_mutex_lock(&closer.mutex);
    if (closer.count == closer.capacity) {
        closer.capacity = 2 * closer.capacity + 16;
        closer.waiting = reallocate(closer.waiting, closer.capacity, sizeof *closer.waiting);
    }
    closer.waiting[closer.count++] = fd;
    pthread_mutex_unlock(&closer.mutex);
    closer_start_threads();
}

void closer_start_threads(void)
{
    pthread_mutex_lock(&closer.mutex);
    /* A busy thread may never return, so each waiting descriptor needs one that is not. */
    while (closer.threads - closer.busy_threads < closer.count && closer.threads < CLOSERS_MAX &&
           start_thread())
        closer.threads++;
    pthread_mutex_unlock(&closer.mutex);
}
