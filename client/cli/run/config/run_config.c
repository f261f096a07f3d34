/* Parses the options of 'regroup run'. Functions that return false have printed why. */
#include "client/cli/run/config/run_config.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/clock.h"
#include "client/cli/errors.h"
#include "client/cli/input.h"
#include "client/cli/run/config/pod.h"
#include "client/cli/run/config/ports.h"
#include "client/cli/run/config/program.h"
#include "client/cli/run/config/task_discovery.h"
#include "proto/text.h"

enum {
    GRACE_DEFAULT_MS = 10000,
    GRACE_TORCHRUN_MS = 30000, /* what a script has had there */
    NAME_STEM_BYTES_MAX = 64,
    RESTARTS_DEFAULT = 5,
    RESTARTS_MAX = 1000,
    START_TIMEOUT_DEFAULT_MS = 120000
};

/* The sizes that --nproc-per-node and --nnodes stand for. */
static bool take_sizes_by_node(uint32_t tasks, struct run_config *config)
{
    const struct torchrun_options *torchrun = &config->torchrun;
    uint32_t per_node = torchrun->per_node > 0 ? torchrun->per_node : 1;
    if (per_node > MEMBERS_MAX / tasks)
        return print_error("%" PRIu32 " nodes with %" PRIu32
                           " members each are too many: a group has at most %d",
                           tasks, per_node, MEMBERS_MAX);
    config->size = tasks * per_node;
    if (torchrun_is_elastic(torchrun))
        config->min_size = torchrun->nodes_min * per_node;
    return true;
}

static bool parse_sizes(const char *const *values, uint32_t tasks, struct run_config *config)
{
    uint32_t most = MEMBERS_MAX;
    if (tasks < MEMBERS_MAX / TASK_SLOTS_MAX)
        most = tasks * TASK_SLOTS_MAX;
    if (!take_sizes_by_node(tasks, config) ||
        !parse_count("-n", values[OPTION_SIZE], 1, most, &config->size) ||
        !parse_count("--min-size", values[OPTION_MIN_SIZE], 1, config->size, &config->min_size) ||
        !parse_count("--max-size", values[OPTION_MAX_SIZE], config->size, MEMBERS_MAX, &config->max_size) ||
        !parse_count("--unit", values[OPTION_UNIT], 1, config->size, &config->unit) ||
        !parse_count("--spares", values[OPTION_SPARES], 0, most - config->size, &config->spares))
        return false;
    if (config->size % tasks != 0)
        return print_error(
            "-n counts the members on all nodes together, and must be a multiple of the %" PRIu32 " %s",
            tasks, config->task_map.under_slurm ? "tasks that srun has started" : "hosts");
    if (config->unit > 0 && config->size % config->unit != 0)
        return print_error("-n must be a multiple of --unit %" PRIu32, config->unit);
    if (config->unit > 0 && config->max_size % config->unit != 0)
        return print_error("--max-size must be a multiple of --unit %" PRIu32, config->unit);
    return true;
}

static bool parse_respawn(const char *const *values, struct run_config *config)
{
    config->respawn = values[OPTION_RESPAWN] != NULL;
    config->restarts_max = RESTARTS_DEFAULT;
    config->restarts_max_is_given = values[OPTION_MAX_RESTARTS] != NULL;
    if (!parse_count("--max-restarts", values[OPTION_MAX_RESTARTS], 0, RESTARTS_MAX, &config->restarts_max))
        return false;
    if (config->respawn && config->restarts_max == 0)
        return print_error("--respawn and --max-restarts 0 exclude each other");
    /* There torchrun's restart brings a dead worker back, so the job is not to stay smaller here. */
    if (torchrun_is_elastic(&config->torchrun) && config->restarts_max_is_given && config->restarts_max > 0)
        config->respawn = true;
    return true;
}

static bool parse_duration(const char *option, const char *text, uint64_t default_ms, int64_t *duration_ms)
{
    uint64_t ms = default_ms;
    if (text && !duration_parse(text, &ms))
        return print_error("%s takes a duration such as 500ms, 30s or 5min, not '%s'", option, text);
    *duration_ms = (int64_t)ms;
    return true;
}

static bool parse_grace(const char *const *values, struct run_config *config)
{
    const struct torchrun_options *torchrun = &config->torchrun;
    uint64_t default_ms = torchrun->is_used ? GRACE_TORCHRUN_MS : GRACE_DEFAULT_MS;
    if (torchrun->has_shutdown_timeout)
        default_ms = torchrun->shutdown_timeout_s * 1000ULL;
    config->grace_is_given = values[OPTION_GRACE] || torchrun->has_shutdown_timeout;
    return parse_duration("--grace", values[OPTION_GRACE], default_ms, &config->grace_ms);
}

static bool parse_port(const char *text, struct run_config *config)
{
    uint32_t port = task_map_default_port(&config->task_map, config->name);
    if (!parse_count("--port", text, 1, UINT16_MAX - (HOST_VOTERS_MAX - 1), &port))
        return false;
    config->port = (uint16_t)port;
    return true;
}

/* The program's file name, made a valid name that cannot be taken for an option. */
static void make_name_stem(const char *program, char stem[NAME_STEM_BYTES_MAX + 1])
{
    const char *slash = strrchr(program, '/');
    snprintf(stem, NAME_STEM_BYTES_MAX + 1, "%s", slash ? slash + 1 : program);
    for (char *at = stem; *at; at++) {
        char character[] = {*at, '\0'};
        if (!name_is_valid(character))
            *at = '_';
    }
    if (*stem == '-')
        *stem = '_';
}

static void make_default_name(char *const *words, struct run_config *config)
{
    const struct task_map *map = &config->task_map;
    char stem[NAME_STEM_BYTES_MAX + 1];
    make_name_stem(words[0], stem);
    if (map->under_slurm) {
        snprintf(config->name, sizeof config->name, "%s-%" PRIu32 ".%" PRIu32, stem, map->slurm_job,
                 map->slurm_step);
    } else if (task_map_is_multi_task(map)) {
        /* Several tasks can only use what they all know, and the jobs of a sweep differ only in their
         * arguments. */
        snprintf(config->name, sizeof config->name, "%s-%08" PRIx32, stem, task_map_job_digest(map, words));
    } else {
        /* The pid tells runs apart, and the clock those in containers, which share pids. */
        snprintf(config->name, sizeof config->name, "%s-%d-%04x", stem, (int)getpid(),
                 (unsigned)clock_wall_us() & 0xffff);
    }
}

static bool take_program(const struct cli_arguments *arguments, struct run_config *config)
{
    if (!arguments->program)
        return print_error("run needs a program, as in: regroup run -n 4 -- ./train");
    /* With neither -n nor srun to give a size, it can only be torchrun's line for one process. */
    bool has_size = arguments->values[OPTION_SIZE] || config->task_map.under_slurm;
    if (!has_size && program_is_python_script(arguments->program[0]))
        config->torchrun.is_used = true;
    if (!has_size && !config->torchrun.is_used)
        return print_error("run needs a number of members, as in: regroup run -n 4 -- ./train");
    config->program = program_command(arguments, config->torchrun.is_used);
    return config->program &&
           preload_parse(arguments->values[OPTION_PRELOAD], config->program, &config->preload);
}

bool run_config_from_arguments(const struct cli_arguments *arguments, struct run_config *config)
{
    const char *const *values = arguments->values;
    *config = (struct run_config){
        .json = values[OPTION_JSON] != NULL,
        .result_dir = values[OPTION_RESULT_DIR],
        .log_dir = values[OPTION_LOG_DIR],
        .store_port_fd = -1,
        .settings = arguments->settings,
        .setting_count = arguments->setting_count,
    };
    if (!torchrun_options_parse(arguments, &config->torchrun) ||
        !discover_tasks(arguments, &config->torchrun, &config->task_map) || !take_program(arguments, config))
        return false;

    config->is_evictable = config->task_map.is_from_meeting && pod_is_here();
    if (values[OPTION_NAME])
        snprintf(config->name, sizeof config->name, "%s", values[OPTION_NAME]);
    else
        make_default_name(arguments->program, config);
    /* Wrong sizes are to show before the wait for the other nodes. */
    uint32_t tasks = config->task_map.is_from_meeting ? config->torchrun.nodes_max : config->task_map.tasks;
    return parse_sizes(values, tasks, config) && parse_respawn(values, config) &&
           parse_grace(values, config) &&
           parse_duration("--start-timeout", values[OPTION_START_TIMEOUT], START_TIMEOUT_DEFAULT_MS,
                          &config->start_timeout_ms) &&
           parse_port(values[OPTION_PORT], config) && check_group_name(values[OPTION_NAME]) &&
           outage_init(&config->outage, arguments);
}

bool run_config_choose_store_port(struct run_config *config)
{
    const struct task_map *map = &config->task_map;
    /* A meeting keeps --master-port for itself. */
    if (config->torchrun.master_port != 0 && !map->is_from_meeting) {
        config->store_port = config->torchrun.master_port;
    } else if (task_map_is_multi_task(map)) {
        config->store_port = task_map_store_port(config->port);
    } else {
        config->store_port_fd = port_reserve(&config->store_port);
        if (config->store_port_fd < 0)
            return print_error("cannot find a free port for MASTER_PORT: %m; give --master-port");
    }
    return true;
}

bool run_config_resize(const struct cli_arguments *arguments, struct run_config *config)
{
    return parse_sizes(arguments->values, config->task_map.tasks, config);
}

void run_config_free(struct run_config *config)
{
    task_map_free(&config->task_map);
    free(config->addresses);
    program_free(config->program);
    if (config->store_port_fd >= 0)
        close(config->store_port_fd);
}

uint32_t run_config_digest(const struct run_config *config)
{
    char sizes[64];
    snprintf(sizes, sizeof sizes, "%" PRIu32 " %" PRIu32 " %" PRIu32 " %" PRIu32 " %" PRIu32, config->size,
             config->min_size, config->max_size, config->unit, config->spares);
    return task_map_job_digest(&config->task_map, (char *[]){sizes, NULL});
}

uint32_t run_config_founders(const struct run_config *config)
{
    return config->size / config->task_map.tasks;
}

uint32_t run_config_slots(const struct run_config *config)
{
    /* The spares are dealt to the tasks in turn. */
    const struct task_map *map = &config->task_map;
    uint32_t spares = config->spares / map->tasks;
    if (map->rank < config->spares % map->tasks)
        spares++;
    return run_config_founders(config) + spares;
}

uint32_t run_config_local_rank(const struct run_config *config, uint32_t slot)
{
    const struct task_map *map = &config->task_map;
    uint32_t founders = run_config_founders(config);
    if (map->tasks_are_nodes)
        return slot;
    if (slot < founders)
        return map->own.local * founders + slot;
    /* The host's tasks take the numbers after its founders in turn, since they may have unequally many
     * spares. */
    return slot * task_map_tasks_on_own_host(map) + map->own.local;
}

bool run_config_is_multi_task(const struct run_config *config)
{
    return task_map_is_multi_task(&config->task_map);
}

bool run_config_has_private_daemon(const struct run_config *config)
{
    return config->private_folder[0] != '\0';
}

bool run_config_has_own_cluster(const struct run_config *config)
{
    return run_config_is_multi_task(config) && run_config_has_private_daemon(config);
}
