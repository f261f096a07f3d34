/* regroup's own variables, and those that torchrun gives its workers. */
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

/* A newcomer learns its rank only when it joins, but scripts read RANK before that. One that has taken a
 * founder's slot or GPU gets that founder's. A spare gets a number past all ranks: were RANK unset, many
 * scripts would take themselves for rank 0, or train alone. */
static uint32_t expected_rank(const struct run_config *config, const struct job_process *process)
{
    const struct task_map *map = &config->task_map;
    uint32_t founders = run_config_founders(config);
    uint32_t first_rank = map->rank * founders;
    if (process->slot < founders)
        return first_rank + process->slot;
    uint32_t first_gpu = run_config_local_rank(config, 0);
    if (process->local_rank >= first_gpu && process->local_rank - first_gpu < founders)
        return first_rank + process->local_rank - first_gpu;
    return config->size + (process->slot - founders) * map->tasks + map->rank;
}

static bool export_ranks(const struct run_config *config, const struct job_process *process)
{
    uint32_t rank = expected_rank(config, process);
    return export_number("RANK", rank) && export_number("ROLE_RANK", rank);
}

static bool export_role(const struct run_config *config)
{
    const char *role = config->torchrun.role ? config->torchrun.role : "default";
    return export_number("WORLD_SIZE", config->size) && export_number("ROLE_WORLD_SIZE", config->size) &&
           setenv("ROLE_NAME", role, 1) == 0;
}

/* torchrun calls the workers of one node a group. */
static bool export_node(const struct run_config *config)
{
    const struct task_map *map = &config->task_map;
    uint32_t node = map->rank;
    uint32_t nodes = map->tasks;
    uint32_t members = run_config_founders(config);
    if (task_map_is_multi_task(map) && !map->tasks_are_nodes) {
        node = map->own.host;
        nodes = map->hosts.count;
        members *= task_map_tasks_on_own_host(map);
    }
    /* Otherwise each member would start a thread for every core. */
    if (members > 1 && setenv("OMP_NUM_THREADS", "1", 0) != 0)
        return false;
    return export_number("GROUP_RANK", node) && export_number("GROUP_WORLD_SIZE", nodes) &&
           export_number("LOCAL_WORLD_SIZE", members);
}

/* For a program that never calls regroup. No launcher hosts a store, so PyTorch's rank 0 must. */
static bool export_store(const struct run_config *config)
{
    const char *address = task_map_host_address(&config->task_map, 0);
    if (config->torchrun.master_addr[0] && config->task_map.hosts.count == 0)
        address = config->torchrun.master_addr;
    return setenv("MASTER_ADDR", address, 1) == 0 && export_number("MASTER_PORT", config->store_port) &&
           setenv("TORCHELASTIC_USE_AGENT_STORE", "False", 1) == 0;
}

static bool export_run(const struct run_job *job)
{
    const struct run_config *config = job->config;
    const char *id = config->torchrun.run_id ? config->torchrun.run_id : config->name;
    /* Without these options, a program that never calls regroup is not started again. */
    bool is_restarted = config->restarts_max_is_given || config->respawn;
    return setenv("TORCHELASTIC_RUN_ID", id, 1) == 0 &&
           export_number("TORCHELASTIC_RESTART_COUNT", job->restarts) &&
           export_number("TORCHELASTIC_MAX_RESTARTS", is_restarted ? config->restarts_max : 0) &&
           setenv("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1", 0) == 0 &&
           unsetenv("TORCHELASTIC_ERROR_FILE") == 0; /* which could only be that of an outer torchrun */
}

bool member_environment_export_shared(const struct run_job *job)
{
    const struct run_config *config = job->config;
    return export_group(config) && export_role(config) && export_node(config) && export_store(config) &&
           export_run(job);
}

bool member_environment_export(const struct run_job *job, const struct job_process *process)
{
    return member_environment_export_shared(job) && export_identity(process) &&
           export_ranks(job->config, process);
}
