#include "client/cli/run/process/member_environment.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static bool export_number(const char *name, uint32_t number)
{
    char text[16];
    snprintf(text, sizeof text, "%" PRIu32, number);
    return setenv(name, text, 1) == 0;
}

/* 0 leaves it to the member. */
static bool export_setting(const char *name, uint32_t number)
{
    return number == 0 || export_number(name, number);
}

static bool export_group(const struct run_config *config)
{
    /* With --respawn the rest of a broken unit waits for the one that is started again, unless the user has
     * set this otherwise. */
    if (config->respawn && setenv("REGROUP_BECOME_SPARE", "1", 0) != 0)
        return false;
    return setenv("REGROUP_SOCKET", config->socket, 1) == 0 && setenv("REGROUP_NAME", config->name, 1) == 0 &&
           export_number("REGROUP_SIZE", config->size) &&
           export_setting("REGROUP_MIN_SIZE", config->min_size) &&
           export_setting("REGROUP_MAX_SIZE", config->max_size) &&
           export_setting("REGROUP_UNIT", config->unit);
}

static bool export_identity(const struct job_process *process)
{
    if (!export_number("LOCAL_RANK", process->local_rank))
        return false;
    if (process->newcomer)
        return unsetenv("REGROUP_MEMBER") == 0 && setenv("REGROUP_NEWCOMER", "1", 1) == 0;
    return unsetenv("REGROUP_NEWCOMER") == 0 && export_number("REGROUP_MEMBER", process->id);
}

bool member_environment_export(const struct run_job *job, const struct job_process *process)
{
    return export_group(job->config) && export_identity(process);
}
