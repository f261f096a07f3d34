/* Parses torchrun's options. Functions that return false have printed why. */
#include "client/cli/run/config/torchrun_options.h"

#include <sched.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/errors.h"
#include "client/cli/input.h"
#include "client/cli/output/fixed_text.h"
#include "client/cli/run/config/task_map.h"
#include "client/cli/run/process/gpu_count.h"
#include "proto/text.h"

enum { RUN_ID_BYTES_MAX = 256, SHUTDOWN_TIMEOUT_MAX_S = 86400 };

#define SHUTDOWN_VARIABLE "TORCH_ELASTIC_SHUTDOWN_TIMEOUT"
#define PASSED_SIGNALS "SIGTERM,SIGINT,SIGHUP,SIGQUIT,SIGUSR1,SIGUSR2"

static bool check_conflicts(const char *const *values)
{
    static const enum cli_option pairs[][2] = {
        {OPTION_SIZE, OPTION_NPROC_PER_NODE}, {OPTION_HOSTS, OPTION_STANDALONE},
        {OPTION_HOSTS, OPTION_RDZV_ENDPOINT}, {OPTION_HOSTS, OPTION_MASTER_ADDR},
        {OPTION_HOSTS, OPTION_LOCAL_ADDR},    {OPTION_MODULE, OPTION_NO_PYTHON},
        {OPTION_MODULE, OPTION_RUN_PATH},     {OPTION_GRACE, OPTION_SHUTDOWN_TIMEOUT},
    };
    for (size_t i = 0; i < sizeof pairs / sizeof *pairs; i++)
        if (values[pairs[i][0]] && values[pairs[i][1]])
            return print_error("%s and %s exclude each other", option_spec(pairs[i][0])->name,
                               option_spec(pairs[i][1])->name);
    return true;
}

static bool parse_node_range(const char *text, struct torchrun_options *options)
{
    size_t length = strcspn(text, ":");
    const char *last = text[length] ? text + length + 1 : text;
    uint64_t min, max;
    if (!number_parse(text_format("%.*s", (int)length, text).text, NODES_MAX, &min) ||
        !number_parse(last, NODES_MAX, &max) || min == 0 || min > max)
        return print_error("--nnodes takes N or MIN:MAX, from 1 to %d, not '%s'", NODES_MAX, text);
    options->nodes_min = (uint32_t)min;
    options->nodes_max = (uint32_t)max;
    return true;
}

static bool parse_nodes(const char *const *values, struct torchrun_options *options)
{
    const char *text = values[OPTION_NNODES];
    if (!text)
        return true;
    if (!parse_node_range(text, options))
        return false;
    if (values[OPTION_STANDALONE]) {
        if (options->nodes_min > 1)
            return print_error("--standalone is a job on one node, and --nnodes is %s", text);
        options->nodes_max = 1;
    }
    if (torchrun_is_elastic(options) && values[OPTION_SIZE])
        return print_error(
            "-n counts the members of all nodes, so --nnodes %s needs --nproc-per-node in its place", text);
    if (torchrun_is_elastic(options) && values[OPTION_MIN_SIZE])
        return print_error("--min-size and the MIN of --nnodes %s exclude each other", text);
    return true;
}

static uint32_t count_cpus(void)
{
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        return (uint32_t)CPU_COUNT(&allowed);
    return (uint32_t)sysconf(_SC_NPROCESSORS_ONLN); /* more than a cpu_set_t holds */
}

static bool parse_per_node(const char *text, uint32_t *count)
{
    if (!text)
        return true;
    bool is_auto = strcmp(text, "auto") == 0;
    if (is_auto || strcmp(text, "gpu") == 0) {
        if (!gpu_count_await(count))
            return print_error("--nproc-per-node is %s, and the CUDA driver does not answer", text);
        if (*count > 0)
            return true;
        if (!is_auto)
            return print_error("--nproc-per-node is gpu, and CUDA finds no GPU here");
    }
    if (is_auto || strcmp(text, "cpu") == 0) {
        *count = count_cpus();
        return true;
    }
    uint64_t number;
    if (!number_parse(text, TASK_SLOTS_MAX, &number) || number == 0)
        return print_error("--nproc-per-node takes gpu, cpu, auto or a number from 1 to %d, not '%s'",
                           TASK_SLOTS_MAX, text);
    *count = (uint32_t)number;
    return true;
}

static bool parse_master(const char *const *values, struct torchrun_options *options)
{
    uint32_t port = 0;
    if (!parse_count("--master-port", values[OPTION_MASTER_PORT], 0, UINT16_MAX, &port))
        return false;
    options->master_port = (uint16_t)port;
    return parse_host("--master-addr", values[OPTION_MASTER_ADDR], options->master_addr);
}

static bool parse_shutdown_timeout(const char *const *values, struct torchrun_options *options)
{
    const char *source = "--shutdown-timeout";
    const char *text = values[OPTION_SHUTDOWN_TIMEOUT];
    if (!text && options->is_used) {
        source = SHUTDOWN_VARIABLE;
        text = getenv_nonempty(SHUTDOWN_VARIABLE);
    }
    options->has_shutdown_timeout = text != NULL;
    return parse_count(source, text, 0, SHUTDOWN_TIMEOUT_MAX_S, &options->shutdown_timeout_s);
}

static bool check_signals(const char *list)
{
    while (list && *list) {
        int length = (int)strcspn(list, ", ");
        if (length > 0 && !strstr("," PASSED_SIGNALS ",", text_format(",%.*s,", length, list).text))
            return print_error("--signals-to-handle has %.*s, and only " PASSED_SIGNALS " are passed on",
                               length, list);
        list += length + strspn(list + length, ", ");
    }
    return true;
}

/* The job computes the same without these, so they are not worth a refusal. */
static void mention_idle_options(const char *const *values)
{
    static const struct {
        enum cli_option option;
        const char *idle_value; /* with which it does nothing under torchrun either */
        const char *instead;
    } idle[] = {
        {OPTION_LOG_LINE_PREFIX_TEMPLATE, "", "each line is labelled with its member's id"},
        {OPTION_NUMA_BINDING, "", "members run on any CPU, unless the program binds itself"},
        {OPTION_EVENT_LOG_HANDLER, "null", "--json prints the job's events"},
    };
    for (size_t i = 0; i < sizeof idle / sizeof *idle; i++) {
        const char *value = values[idle[i].option];
        if (value && strcmp(value, idle[i].idle_value) != 0)
            print_notice("%s has no effect: %s", option_spec(idle[i].option)->name, idle[i].instead);
    }
}

static bool has_any(const char *const *values)
{
    for (enum cli_option i = 0; i < OPTION_COUNT; i++)
        if (values[i] && option_is_in(TORCHRUN_OPTIONS, i))
            return true;
    return false;
}

bool torchrun_options_parse(const struct cli_arguments *arguments, struct torchrun_options *options)
{
    const char *const *values = arguments->values;
    *options = (struct torchrun_options){.is_used = has_any(values), .role = values[OPTION_ROLE]};
    /* As under torchrun, --standalone overrides what a wrapper says of other nodes. */
    if (!values[OPTION_STANDALONE])
        options->run_id = values[OPTION_RDZV_ID];
    if (options->run_id && strlen(options->run_id) > RUN_ID_BYTES_MAX)
        return print_error("--rdzv-id takes at most %d bytes", RUN_ID_BYTES_MAX);
    if (!check_conflicts(values) || !parse_nodes(values, options) || !parse_master(values, options) ||
        !parse_shutdown_timeout(values, options) || !check_signals(values[OPTION_SIGNALS_TO_HANDLE]))
        return false;
    if (options->nodes_max > 1 && !meeting_options_parse(arguments, options->nodes_max, &options->meeting))
        return false;
    if (!shown_output_parse(arguments, &options->shown) ||
        !parse_per_node(values[OPTION_NPROC_PER_NODE], &options->per_node))
        return false;
    mention_idle_options(values);
    return true;
}
