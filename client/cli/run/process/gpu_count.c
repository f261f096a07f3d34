/* Forks a child that asks the CUDA driver for the count of GPUs, and exits with it. */
#include "client/cli/run/process/gpu_count.h"

#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/cli/clock.h"

enum {
    COUNT_MAX = 255, /* it travels as an exit code */
    AWAIT_PAUSE_US = 5000,
};

/* The driver may see fewer still: it stops at the first entry that names no GPU. */
static int most_visible(void)
{
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    if (!list)
        return COUNT_MAX;
    if (*list == '\0')
        return 0;
    int entries = 1;
    for (; *list && entries < COUNT_MAX; list++)
        if (*list == ',')
            entries++;
    return entries;
}

/* A driver that is loaded already comes first, as it would in a member. */
static void *open_driver(void)
{
    if (dlsym(RTLD_DEFAULT, "cuInit"))
        return dlopen(NULL, RTLD_NOW);
    return dlopen("libcuda.so.1", RTLD_NOW);
}

static int ask_driver(void *driver)
{
    int (*init)(unsigned) = dlsym(driver, "cuInit");
    int (*get_count)(int *) = dlsym(driver, "cuDeviceGetCount");
    int count = 0;
    if (!init || !get_count || init(0) != 0 || get_count(&count) != 0)
        return 0;
    return MIN(count, most_visible());
}

pid_t gpu_count_start(int guard_fd)
{
    if (most_visible() == 0)
        return 0;
    void *driver = open_driver();
    if (!driver)
        return 0;
    pid_t child = fork();
    if (child < 0)
        return 0;
    if (child > 0)
        return child;

    /* If the child got stuck in the driver, it would keep whoever reads these waiting. */
    if (guard_fd >= 0)
        close(guard_fd);
    close(STDOUT_FILENO);
    close(STDERR_FILENO);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    _exit(ask_driver(driver));
}

uint32_t gpu_count_from(int wait_status)
{
    return WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 0;
}

bool gpu_count_await(uint32_t *count)
{
    *count = 0;
    pid_t child = gpu_count_start(-1);
    if (child == 0)
        return true;
    int64_t deadline_ms = clock_now_ms() + GPU_COUNT_WAIT_MS;
    int wait_status = 0;
    while (waitpid(child, &wait_status, WNOHANG) == 0) {
        if (clock_now_ms() >= deadline_ms) {
            kill(child, SIGKILL); /* and no wait, since it may be stuck in the driver */
            return false;
        }
        usleep(AWAIT_PAUSE_US);
    }
    *count = gpu_count_from(wait_status);
    return true;
}
