#include "daemon/io/closer.h"

#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <unistd.h>

#include "daemon/core/base.h"

enum { STACK_BYTES = 256 << 10 };

/* Static, since a thread can outlast the loop. */
static struct {
    pthread_mutex_t mutex;
    int *waiting; /* open descriptors, so their limit is the bound */
    size_t count, capacity;
    size_t threads, busy_threads;
} closer = {.mutex = PTHREAD_MUTEX_INITIALIZER};

static void *close_all(void *unused)
{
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
    return NULL;
}

/* Signals stay with the loop's thread. */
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
    /* A busy thread may never return, so each waiting descriptor needs one that is not. */
    while (closer.threads - closer.busy_threads < closer.count && closer.threads < CLOSERS_MAX &&
           start_thread())
        closer.threads++;
    pthread_mutex_unlock(&closer.mutex);
}
