/* An eventfd whose count is 1 while the flag is raised, and 0 otherwise. */
#include "client/lib/poll_flag.h"

#include <sys/eventfd.h>
#include <unistd.h>

bool poll_flag_open(struct poll_flag *flag)
{
    *flag = (struct poll_flag){.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    return flag->fd >= 0;
}

void poll_flag_set(struct poll_flag *flag, bool is_raised)
{
    if (flag->is_raised == is_raised || flag->fd < 0)
        return;
    flag->is_raised = is_raised;
    eventfd_t count;
    if (is_raised)
        eventfd_write(flag->fd, 1);
    else
        eventfd_read(flag->fd, &count);
}

void poll_flag_close(struct poll_flag *flag)
{
    if (flag->fd >= 0)
        close(flag->fd);
    flag->fd = -1;
}
