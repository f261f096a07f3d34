/* Fills in the task map from --hosts or from Slurm's variables. Functions that return false
 * have printed why. */
#include "client/cli/run/config/task_discovery.h"

#include <assert.h>
#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "client/cli/errors.h"
#include "client/cli/input.h"
#include "client/cli/output/fixed_text.h"
#include "client/cli/run/config/host_file.h"
#include "client/cli/run/config/hostlist.h"
#include "client/cli/run/config/own_host.h"
#include "proto/text.h"

#define ALONE_ADVICE "--standalone runs a job on this node alone"
#define SLURM_SPECIAL_STEPS 0xfffffff0U /* from here on: a batch script, or the shell of salloc */

/* The name of the first variable that is set, else of the first. Slurm has two names for several of them. */
static const char *either(const char *name, const char *fallback)
{
    if (!getenv_nonempty(name) && getenv_nonempty(fallback))
        return fallback;
    return name;
}

static uint32_t variable_number_or(const char *name, uint32_t otherwise)
{
    const char *value = getenv_nonempty(name);
    uint64_t number;
    if (!value || !number_parse(value, UINT32_MAX, &number))
        return otherwise;
    return (uint32_t)number;
}

static bool refuse_unset_variable(const char *name)
{
    return print_error("%s is not set, though srun sets it for each task; " ALONE_ADVICE, name);
}

static bool refuse_variable(const char *name, const char *error)
{
    const char *value = getenv_nonempty(name);
    if (!value)
        return refuse_unset_variable(name);
    return print_error("%s is '%.200s': %s", name, value, error);
}

/* Reads a number below count. The variable may be unset if only 0 is possible. */
static bool take_index(const char *name, uint32_t count, uint32_t *index)
{
    if (count == 1 && !getenv_nonempty(name)) {
        *index = 0;
        return true;
    }
    *index = variable_number_or(name, count);
    if (*index >= count)
        return refuse_variable(name, text_format("it must be a number below %" PRIu32, count).text);
    return true;
}

static void give_each_host_a_task(struct task_map *map)
{
    assert(map->hosts.count > 0);
    map->tasks = map->hosts.count;
    map->host_tasks = allocated(calloc(map->hosts.count, sizeof *map->host_tasks));
    for (uint32_t host = 0; host < map->hosts.count; host++)
        map->host_tasks[host] = 1;
}

/* 0 unless a number from 1 to NODES_MAX is there. */
static uint32_t take_count(const char **at)
{
    if (!isdigit((unsigned char)**at))
        return 0;
    char *end;
    unsigned long count = strtoul(*at, &end, 10);
    *at = end;
    return count <= NODES_MAX ? (uint32_t)count : 0;
}

/* As in "2(x3),1". Returns what is wrong, or NULL. */
static const char *parse_host_tasks(const char *at, struct task_map *map)
{
    static const char *const malformed = "it must give each host's tasks, as in 2(x3),1";
    uint32_t host = 0;
    map->tasks = 0;
    do {
        uint32_t tasks = take_count(&at);
        uint32_t repeats = 1;
        if (skip_prefix(&at, "(x")) {
            repeats = take_count(&at);
            if (repeats == 0 || !skip_prefix(&at, ")"))
                return malformed;
        }
        if (tasks == 0 || repeats > map->hosts.count - host)
            return malformed;
        for (uint32_t i = 0; i < repeats; i++)
            map->host_tasks[host++] = tasks;
        map->tasks += repeats * tasks;
    } while (skip_prefix(&at, ","));
    if (*at || host < map->hosts.count)
        return malformed;
    if (map->tasks > NODES_MAX)
        return "a job has at most 16384 tasks; start one on each node";
    return NULL;
}

/* The map may have hosts from --hosts already. Those stay, since they say how to reach Slurm's nodes. */
static bool take_slurm_hosts(struct task_map *map)
{
    const char *name = either("SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST");
    const char *value = getenv_nonempty(name);
    if (!value)
        return refuse_unset_variable(name);
    struct hostlist hosts;
    const char *error = hostlist_parse(value, &hosts);
    uint32_t count = hosts.count;
    if (map->hosts.count == 0)
        map->hosts = hosts;
    else
        hostlist_free(&hosts);
    if (error)
        return refuse_variable(name, error);
    if (count != map->hosts.count)
        return print_error("--hosts names %" PRIu32 " hosts, and srun has started this on %" PRIu32
                           "; leave --hosts out",
                           map->hosts.count, count);
    return true;
}

static bool take_slurm_step(struct task_map *map, uint32_t tasks)
{
    if (!take_slurm_hosts(map))
        return false;
    give_each_host_a_task(map);
    const char *name = either("SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE");
    const char *value = getenv_nonempty(name);
    if (value) {
        const char *error = parse_host_tasks(value, map);
        if (error)
            return refuse_variable(name, error);
    }
    if (map->tasks != tasks)
        return refuse_variable(name, text_format("the step has %" PRIu32 " tasks", tasks).text);

    map->under_slurm = true;
    map->slurm_restarts = variable_number_or("SLURM_RESTART_COUNT", 0);
    return take_index("SLURM_JOB_ID", UINT32_MAX, &map->slurm_job) &&
           take_index(either("SLURM_STEP_ID", "SLURM_STEPID"), UINT32_MAX, &map->slurm_step) &&
           take_index("SLURM_PROCID", map->tasks, &map->rank) &&
           take_index("SLURM_NODEID", map->hosts.count, &map->own.host) &&
           take_index("SLURM_LOCALID", map->host_tasks[map->own.host], &map->own.local);
}

/* --node-rank is not needed under srun, and must agree with it. */
static bool check_slurm_node_rank(const char *text, const struct task_map *map)
{
    if (!text)
        return true;
    uint64_t rank;
    if (number_parse(text, UINT32_MAX, &rank) && rank == map->own.host)
        return true;
    return print_error("--node-rank is %s, and SLURM_NODEID is %" PRIu32 "; leave --node-rank out", text,
                       map->own.host);
}

static bool names_a_file(const char *text)
{
    if (strchr(text, '/'))
        return true;
    struct stat file;
    return strcmp(text, "localhost") != 0 && stat(text, &file) == 0 && !S_ISDIR(file.st_mode);
}

static bool take_hosts_option(const char *text, struct hostlist *hosts)
{
    if (names_a_file(text))
        return host_file_read(text, hosts);
    const char *error = hostlist_parse(text, hosts);
    if (error)
        return print_error("--hosts is '%.200s': %s", text, error);
    return true;
}

/* Gives each of --hosts a task, and finds this one. The text is that of --node-rank, or NULL. */
static bool take_node_rank(const char *text, struct task_map *map)
{
    const struct hostlist *hosts = &map->hosts;
    struct own_host_match own = own_host_by_name(hosts);
    /* Resolving every name is slow, and --node-rank makes it needless. But a lone host must be this machine
     * whatever --node-rank says, or each node would run a whole job. */
    if (own.matches == 0 && (!text || hosts->count == 1))
        own = own_host_by_address(hosts);
    if (own.matches == 0 && hosts->count == 1)
        return print_error("--hosts names only %s, which is neither this machine nor a file here",
                           hosts->names[0]);

    uint64_t rank = own.index;
    if (text && !number_parse(text, hosts->count - 1, &rank))
        return print_error("--node-rank takes a number from 0 to %" PRIu32 ", not '%s'", hosts->count - 1,
                           text);
    if (!text && own.matches == 0)
        return print_error("this machine is not in --hosts, by its name or by an address; "
                           "give its place there with --node-rank");
    if (!text && own.matches > 1)
        return print_error("several of --hosts are this machine; give its place there with --node-rank");
    if (own.matches == 1 && own.index != rank)
        return print_error("--node-rank is %s, but this machine is %s, which is number %" PRIu32
                           " of --hosts",
                           text, hosts->names[own.index], own.index);
    give_each_host_a_task(map);
    map->rank = (uint32_t)rank;
    map->own.host = (uint32_t)rank;
    return true;
}

/* Such a launcher may start the tasks, if it starts just those that the map has. */
static bool check_other_launchers(const struct task_map *map)
{
    static const struct {
        const char *name, *rank_variable, *size_variable;
    } launchers[] = {
        {"torchrun", "RANK", "WORLD_SIZE"},
        {"mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
        {"mpiexec", "PMI_RANK", "PMI_SIZE"},
    };
    for (size_t i = 0; i < sizeof launchers / sizeof *launchers; i++) {
        if (!getenv_nonempty(launchers[i].rank_variable))
            continue;
        /* A member has these from its own 'regroup run', and may start a job of its own. */
        bool is_member = getenv_nonempty("REGROUP_MEMBER") || getenv_nonempty("REGROUP_NEWCOMER");
        if (is_member && strcmp(launchers[i].name, "torchrun") == 0)
            continue;
        uint32_t size = variable_number_or(launchers[i].size_variable, 1);
        uint32_t rank = variable_number_or(launchers[i].rank_variable, size);
        bool matches_map = size == map->tasks && rank == map->rank;
        if (size > 1 && !matches_map)
            return print_error(
                "%s or the like has started %" PRIu32 " of these (%s), which would not be one job. "
                "Start one 'regroup run' on each node, with --hosts and its --node-rank, or let %s "
                "start the program itself; " ALONE_ADVICE,
                launchers[i].name, size, launchers[i].size_variable, launchers[i].name);
    }
    return true;
}

/* Whether srun has started this process. */
static bool is_slurm_step(void)
{
    const char *step = either("SLURM_STEP_ID", "SLURM_STEPID");
    if (getenv_nonempty(step))
        return variable_number_or(step, 0) < SLURM_SPECIAL_STEPS;
    return variable_number_or("SLURM_PROCID", 0) > 0;
}

/* A batch script that forgets srun would leave all its nodes but one idle. */
static bool check_slurm_allocation(void)
{
    uint32_t nodes = variable_number_or(either("SLURM_JOB_NUM_NODES", "SLURM_NNODES"), 1);
    if (nodes <= 1 || is_slurm_step())
        return true;
    return print_error("Slurm has given this job %" PRIu32 " nodes, and this would use one. Start it with "
                       "'srun regroup run ...'; " ALONE_ADVICE,
                       nodes);
}

uint32_t discover_slurm_tasks(uint32_t *own)
{
    *own = variable_number_or("SLURM_PROCID", 0);
    if (!is_slurm_step())
        return 0;
    return variable_number_or(either("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"), 0);
}

/* A host list says who the nodes are, and so does srun, unless the user has named where they meet. */
static bool needs_meeting(const char *hosts, const struct torchrun_options *torchrun)
{
    if (hosts || torchrun->nodes_max <= 1)
        return false;
    uint32_t own;
    return torchrun->meeting.is_named || discover_slurm_tasks(&own) <= 1;
}

static bool check_node_count(const struct torchrun_options *torchrun, const struct task_map *map)
{
    if (torchrun->nodes_max == 0 || (map->tasks >= torchrun->nodes_min && map->tasks <= torchrun->nodes_max))
        return true;
    if (map->under_slurm)
        return print_error("--nnodes does not allow the %" PRIu32
                           " tasks that srun has started; start one on "
                           "each node, or leave --nnodes out",
                           map->tasks);
    return print_error("--nnodes does not allow the %" PRIu32 " of --hosts; leave --nnodes out", map->tasks);
}

/* For a job that has no list of its nodes. torchrun's lines for one node often say --node-rank 0. */
static bool check_lone_node_rank(const char *text, const struct torchrun_options *torchrun)
{
    if (!text || (torchrun->is_used && strcmp(text, "0") == 0))
        return true;
    if (torchrun->is_used)
        return print_error("--node-rank is %s, and the job has one node; give --nnodes", text);
    return print_error("--node-rank needs --hosts, or --nnodes and --master-addr");
}

static bool take_listed_tasks(const struct cli_arguments *arguments, const struct torchrun_options *torchrun,
                              struct task_map *map)
{
    const char *hosts = arguments->values[OPTION_HOSTS];
    const char *node_rank = arguments->values[OPTION_NODE_RANK];
    if (hosts && !take_hosts_option(hosts, &map->hosts))
        return false;
    /* This is how the user asks for a job on this node alone, whatever started it. */
    if (map->hosts.count == 1 && strcmp(map->hosts.names[0], "localhost") == 0)
        return take_node_rank(node_rank, map);

    uint32_t own;
    uint32_t slurm_tasks = discover_slurm_tasks(&own);
    if (is_slurm_step() && slurm_tasks == 0)
        return refuse_variable(either("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"), "it must be a number above 0");
    bool is_valid;
    if (slurm_tasks > 1)
        is_valid = take_slurm_step(map, slurm_tasks) && check_slurm_node_rank(node_rank, map);
    else if (hosts)
        is_valid = take_node_rank(node_rank, map);
    else
        is_valid = check_lone_node_rank(node_rank, torchrun) && check_slurm_allocation();
    return is_valid && check_other_launchers(map);
}

bool discover_tasks(const struct cli_arguments *arguments, const struct torchrun_options *torchrun,
                    struct task_map *map)
{
    const char *const *values = arguments->values;
    *map = (struct task_map){.tasks = 1, .tasks_are_nodes = torchrun->per_node > 0};
    /* In these two cases the user has said what the job is, so whatever else has started it does not count.
     */
    if (values[OPTION_STANDALONE])
        return true;
    if (torchrun->nodes_max == 1 && !values[OPTION_HOSTS])
        return check_lone_node_rank(values[OPTION_NODE_RANK], torchrun);

    if (needs_meeting(values[OPTION_HOSTS], torchrun)) {
        map->is_from_meeting = true;
        map->tasks_are_nodes = true;
        return true;
    }
    return take_listed_tasks(arguments, torchrun, map) && check_node_count(torchrun, map);
}
