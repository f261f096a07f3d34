/* The table of all commands' options, and the parser that reads it. */
#include "client/cli/arguments.h"

#include <stdio.h>
#include <string.h>

#include "client/cli/errors.h"
#include "client/cli/output/fixed_text.h"
#include "proto/channel.h"

static const struct option_spec options[OPTION_COUNT] = {
    [OPTION_SIZE] = {"-n", "--size", "N", "start N members, over all nodes"},
    [OPTION_NAME] = {NULL, "--name", "NAME", "the group's name (default: the program's, made unique)"},
    [OPTION_MIN_SIZE] = {NULL, "--min-size", "M",
                         "the fewest members that go on (default: half; PyTorch: all)"},
    [OPTION_MAX_SIZE] = {NULL, "--max-size", "M", "the most members; more wait as spares (default: N)"},
    [OPTION_UNIT] = {NULL, "--unit", "U", "so many ranks in a row leave and join together"},
    [OPTION_SPARES] = {NULL, "--spares", "K", "start K more, which wait for a place"},
    [OPTION_RESPAWN] = {NULL, "--respawn", NULL, "replace lost members even if the group could shrink"},
    [OPTION_MAX_RESTARTS] = {NULL, "--max-restarts", "R",
                             "restart a member, or the job, R times (default: 5; 0: never)"},
    [OPTION_PRELOAD] = {NULL, "--preload", "PACKAGES",
                        "import these once too, as PyTorch is; none: import nothing ahead"},
    [OPTION_GRACE] = {NULL, "--grace", "DURATION",
                      "time to exit before SIGKILL (default: 10s to 2min, by the job)"},
    [OPTION_PRIVATE] = {NULL, "--private", NULL, "start a daemon for this job alone"},
    [OPTION_SET] = {NULL, "--set", "KEY=VALUE", "a setting of the private daemon; may be repeated"},
    [OPTION_HOSTS] = {NULL, "--hosts", "LIST", "a host file, or as in gpu[01-03,07] (default: Slurm's)"},
    [OPTION_NODE_RANK] = {NULL, "--node-rank", "R", "this node's place in --hosts or --nnodes, from 0"},
    [OPTION_KEY_FILE] = {NULL, "--key-file", "FILE",
                         "the nodes' secret (run: ~/.regroup/key; doctor: the daemon's)"},
    [OPTION_PORT] = {NULL, "--port", "PORT", "where the job's daemons listen (default: by the job)"},
    [OPTION_START_TIMEOUT] = {NULL, "--start-timeout", "TIME",
                              "wait for the other nodes (default: 2min; to meet: 10min)"},
    [OPTION_RESULT_DIR] = {NULL, "--result-dir", "DIR",
                           "leave each task's exit code there, for a late one too"},
    [OPTION_LOG_DIR] = {NULL, "--log-dir", "DIR", "keep the members' output in files there"},
    [OPTION_WATCH] = {NULL, "--watch", NULL, "show it again every second"},
    [OPTION_ALL] = {NULL, "--all", NULL, "list everything, however long that is"},
    [OPTION_GROUP] = {NULL, "--group", "GROUP", "only this group's events"},
    [OPTION_SINCE] = {NULL, "--since", "TIME", "only from then on: 10min, or 2031-05-17T09:30:00Z"},
    [OPTION_FOLLOW] = {NULL, "--follow", NULL, "go on printing events as they happen"},
    [OPTION_TRACE] = {NULL, "--trace", NULL, "print a timeline that Perfetto opens"},
    [OPTION_HTML] = {NULL, "--html", NULL, "print one web page that needs no other file"},
    [OPTION_RECONNECT] = {NULL, "--reconnect", "DURATION",
                          "wait for a lost daemon or quorum (default: 2min)"},
    [OPTION_ADD] = {NULL, "--add", NULL, "put a new second key in the file"},
    [OPTION_PROMOTE] = {NULL, "--promote", NULL, "swap the file's two keys"},
    [OPTION_RETIRE] = {NULL, "--retire", NULL, "drop the file's second key"},
    [OPTION_NOW] = {NULL, "--now", NULL, "interrupt the step, instead of waiting for its end"},
    [OPTION_REASON] = {NULL, "--reason", "TEXT", "why, for 'regroup nodes' and the members that go"},
    [OPTION_WAIT] = {NULL, "--wait", NULL, "succeed only once the node can be taken down"},
    [OPTION_TIMEOUT] = {NULL, "--timeout", "DURATION",
                        "give up after this (drain --wait: 10min; doctor: 10s a check)"},
    [OPTION_JSON] = {NULL, "--json", NULL, "print one JSON object per line"},
    [OPTION_SOCKET] = {NULL, "--socket", "PATH",
                       "the daemon (default: $REGROUP_SOCKET or " DEFAULT_SOCKET_PATH ")"},
    [OPTION_HELP] = {"-h", "--help", NULL, "show this help"},
    [OPTION_VERSION] = {NULL, "--version", NULL, "show the version"},

    [OPTION_NPROC_PER_NODE] = {NULL, "--nproc-per-node", "N",
                               "members on each node: a number, gpu, cpu or auto"},
    [OPTION_NNODES] = {NULL, "--nnodes", "N|MIN:MAX", "how many nodes the job has"},
    [OPTION_STANDALONE] = {NULL, "--standalone", NULL, "a job on this node alone"},
    [OPTION_RDZV_ENDPOINT] = {NULL, "--rdzv-endpoint", "HOST:PORT",
                              "where the nodes meet (default port: 29400)"},
    [OPTION_RDZV_ID] = {NULL, "--rdzv-id", "ID", "only nodes with the same id meet"},
    [OPTION_RDZV_BACKEND] = {NULL, "--rdzv-backend", "NAME", "static, where --node-rank is binding, or c10d"},
    [OPTION_RDZV_CONF] = {NULL, "--rdzv-conf", "KEY=VALUE,...",
                          "join_timeout and last_call_timeout in seconds, is_host"},
    [OPTION_MASTER_ADDR] = {NULL, "--master-addr", "HOST", "the node of rank 0, where the nodes meet"},
    [OPTION_MASTER_PORT] = {NULL, "--master-port", "PORT",
                            "its port (default: 29500; on one node: a free one)"},
    [OPTION_LOCAL_ADDR] = {NULL, "--local-addr", "HOST",
                           "how the others reach this node (default: as it met them)"},
    [OPTION_MODULE] = {"-m", "--module", NULL, "the program is a Python module"},
    [OPTION_NO_PYTHON] = {NULL, "--no-python", NULL, "execute the program itself, whatever it is"},
    [OPTION_RUN_PATH] = {NULL, "--run-path", NULL, "the program is a Python script, whatever its name"},
    [OPTION_ROLE] = {NULL, "--role", "NAME", "the members' ROLE_NAME"},
    [OPTION_SHUTDOWN_TIMEOUT] = {NULL, "--shutdown-timeout", "SECONDS", "the same as --grace"},
    [OPTION_SIGNALS_TO_HANDLE] = {NULL, "--signals-to-handle", "LIST",
                                  "any of the signals that are passed on anyway"},
    [OPTION_TEE] = {"-t", "--tee", "STREAMS", "show these even if they are redirected"},
    [OPTION_REDIRECTS] = {"-r", "--redirects", "STREAMS", "only into --log-dir: 1 stdout, 2 stderr, 3 both"},
    [OPTION_LOCAL_RANKS_FILTER] = {NULL, "--local-ranks-filter", "LIST",
                                   "show only these local ranks' output"},
    [OPTION_LOG_LINE_PREFIX_TEMPLATE] = {NULL, "--log-line-prefix-template", "TEXT",
                                         "no effect: the label is the member's id"},
    [OPTION_NUMA_BINDING] = {NULL, "--numa-binding", "MODE", "no effect"},
    [OPTION_EVENT_LOG_HANDLER] = {NULL, "--event-log-handler", "NAME", "no effect"},
    [OPTION_MONITOR_INTERVAL] = {NULL, "--monitor-interval", "SECONDS",
                                 "no effect: an exit is noticed at once"},
    [OPTION_START_METHOD] = {NULL, "--start-method", "NAME", "no effect: see --preload"},
};

/* torchrun takes any abbreviation, and launch scripts use these. */
static const char *const aliases[OPTION_COUNT] = {
    [OPTION_NPROC_PER_NODE] = "--nproc", [OPTION_NNODES] = "--nnode"};

/* Launch scripts fill these in from variables that may be unset. An empty value counts as no option. */
#define MAY_BE_EMPTY                                                                                         \
    (OPTION_BIT(RDZV_ID) | OPTION_BIT(RDZV_CONF) | OPTION_BIT(LOCAL_RANKS_FILTER) |                          \
     OPTION_BIT(LOG_LINE_PREFIX_TEMPLATE))

const struct refused_option refused_options[] = {
    {"--virtual-local-rank", "leave it out, and have the program pick its GPU by LOCAL_RANK"},
    {"--logs-specs", "leave it out, and give --log-dir for log files"},
    {"--duplicate-stdout-filters", "leave it out, and search the files of --log-dir"},
    {"--duplicate-stderr-filters", "leave it out, and search the files of --log-dir"},
    {"--print-completion", "an install of regroup brings completion for bash, zsh and fish"},
    {NULL, NULL},
};

const struct option_spec *option_spec(enum cli_option option)
{
    return &options[option];
}

bool option_is_in(uint64_t bits, enum cli_option option)
{
    return (bits & (1ULL << option)) != 0;
}

/* Looks at the word up to any '='. The name may be NULL. */
static bool is_spelling_of(const char *word, const char *name)
{
    size_t length = strcspn(word, "=");
    if (!name || strlen(name) != length)
        return false;
    for (size_t i = 0; i < length; i++) {
        bool is_inner_hyphen = name[i] == '-' && i >= strlen("--");
        if (word[i] != name[i] && !(is_inner_hyphen && word[i] == '_'))
            return false;
    }
    return true;
}

enum cli_option option_find(const char *word, const char **attached)
{
    size_t length = strcspn(word, "=");
    for (enum cli_option i = 0; i < OPTION_COUNT; i++) {
        if (is_spelling_of(word, options[i].name) || is_spelling_of(word, aliases[i])) {
            *attached = word[length] ? word + length + 1 : NULL;
            return i;
        }
        if (options[i].letter && strncmp(word, options[i].letter, 2) == 0) {
            *attached = word[2] ? word + 2 : NULL;
            return i;
        }
    }
    return OPTION_COUNT;
}

static bool set_option(struct cli_arguments *arguments, enum cli_option option, const char *value)
{
    if (option_is_in(MAY_BE_EMPTY, option) && value && !*value) {
        arguments->values[option] = NULL;
        return true;
    }
    /* A word that starts with "--" is the next option, and so the value was forgotten. */
    bool lacks_value = !value || !*value || strncmp(value, "--", 2) == 0;
    if (options[option].value && lacks_value)
        return print_error("%s needs a value: %s", options[option].name, options[option].value);
    if (!options[option].value && value)
        return print_error("%s takes no value", options[option].name);
    arguments->values[option] = value ? value : "";
    if (option != OPTION_SET)
        return true;
    if (arguments->setting_count == SETTINGS_MAX)
        return print_error("--set can be given at most %d times", SETTINGS_MAX);
    arguments->settings[arguments->setting_count++] = value;
    return true;
}

static void explain_unknown_option(const char *word)
{
    for (const struct refused_option *refused = refused_options; refused->name; refused++) {
        if (is_spelling_of(word, refused->name)) {
            print_error("torchrun's %s is not supported: %s", refused->name, refused->advice);
            return;
        }
    }
    print_error("unknown option '%s'; see 'regroup --help'", word);
}

char **arguments_take_options(struct cli_arguments *arguments, char **words)
{
    while (*words && **words == '-' && strcmp(*words, "--") != 0) {
        const char *value;
        enum cli_option option = option_find(*words, &value);
        if (option == OPTION_COUNT) {
            explain_unknown_option(*words);
            return NULL;
        }
        words++;
        if (options[option].value && !value && *words)
            value = *words++;
        if (!set_option(arguments, option, value))
            return NULL;
    }
    return words;
}

bool arguments_check_allowed(const struct cli_arguments *arguments, uint64_t allowed, const char *command)
{
    for (enum cli_option i = 0; i < OPTION_COUNT; i++)
        if (arguments->values[i] && !option_is_in(allowed, i))
            return print_error("%s has no option %s; see 'regroup %s --help'", command, options[i].name,
                               command);
    return true;
}

static void print_option_help(const struct option_spec *option)
{
    struct fixed_text form = text_format("%s", option->name);
    if (option->letter)
        form = text_format("%s, %s", option->letter, option->name);
    form = text_format("%s %s", form.text, option->value ? option->value : "");
    printf("  %-26s  %s\n", form.text, option->help);
}

static void print_section(const char *title, uint64_t bits)
{
    if (bits != 0)
        printf("\n%s:\n", title);
    for (enum cli_option i = 0; i < OPTION_COUNT; i++)
        if (option_is_in(bits, i))
            print_option_help(&options[i]);
}

void arguments_print_help(uint64_t allowed)
{
    print_section("Options", allowed & ~TORCHRUN_OPTIONS);
    print_section("Options of torchrun", allowed & TORCHRUN_OPTIONS);
}
