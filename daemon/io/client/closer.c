/* Threads are started on demand, one for each descriptor that waits, and end when none does. */
#include "daemon/io/client/closer.h"

#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "daemon/core/base.h"
#include "daemon/io/thread.h"

enum { INTERRUPT_NS = 1000000 };

#ifndef sigev_notify_thread_id
#define sigev_notify_thread_id _sigev_un._tid
#endif

/* Static, since a thread can outlast the loop. */
static struct {
    pthread_mutex_t mutex;
    int *waiting; /* open descriptors, so their limit is the bound */
    size_t count, capacity;
    size_t threads;
    size_t busy_threads; /* those that are in close */
} closer = {.mutex = PTHREAD_MUTEX_INITIALIZER};

static void on_interrupt(int number)
{
}

/* A socket stops lingering when the thread that closes it gets a signal, so a timer keeps sending this thread
 * one. */
static bool start_interrupts(timer_t *timer)
{
    sigaction(SIGRTMIN, &(struct sigaction){.sa_handler = on_interrupt, .sa_flags = SA_RESTART}, NULL);
    sigset_t interrupt;
    sigemptyset(&interrupt);
    sigaddset(&interrupt, SIGRTMIN);
    pthread_sigmask(SIG_UNBLOCK, &interrupt, NULL);
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGRTMIN};
    event.sigev_notify_thread_id = (pid_t)syscall(SYS_gettid); /* gettid needs glibc 2.30 */
    if (timer_create(CLOCK_MONOTONIC, &event, timer) != 0)
        return false;
    struct itimerspec period = {.it_interval.tv_nsec = INTERRUPT_NS, .it_value.tv_nsec = INTERRUPT_NS};
    timer_settime(*timer, 0, &period, NULL);
    return true;
}

static void *close_waiting(void *unused)
{
    pthread_detach(pthread_self());
    timer_t timer;
    bool has_timer = start_interrupts(&timer);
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
    if (has_timer)
        timer_delete(timer);
    return NULL;
}

static bool start_thread(void)
{
    pthread_t thread;
    return thread_start_without_signals(&thread, THREAD_SMALL_STACK, close_waiting, NULL) == 0;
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
    while (closer.threads - closer.busy_threads < closer.count && closer.threads < CLOSERS_MAX) {
        if (!start_thread())
            break;
        closer.threads++;
    }
    pthread_mutex_unlock(&closer.mutex);
}
