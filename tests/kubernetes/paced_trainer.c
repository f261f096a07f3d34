/* The example trainer, whose steps are slow only until the test has made its faults. */
#include <unistd.h>

static int pause_until_finish(useconds_t us)
{
    return access("/shared/finish", F_OK) == 0 ? 0 : usleep(us);
}

#define usleep pause_until_finish
#include "examples/train_tcp.c"
