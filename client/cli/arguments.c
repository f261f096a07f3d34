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
                             "replace each at most R times (default: 5; 0: never)"},
    [OPTION_GRACE] = {NULL, "--grace", "DURATION", "time to exit before SIGKILL (default: 10s)"},
    [OPTION_PRIVATE] = {NULL, "--private", NULL, "start a daemon for this job alone"},
    [OPTION_SET] = {NULL, "--set", "KEY=VALUE", "a setting of the private daemon; may be repeated"},
    [OPTION_HOSTS] = {NULL, "--hosts", "LIST", "a host file, or as in gpu[01-03,07] (default: Slurm's)"},
    [OPTION_NODE_RANK] = {NULL, "--node-rank", "R", "this node's place in --hosts, from 0"},
    [OPTION_KEY_FILE] = {NULL, "--key-file", "FILE",
                         "the nodes' secret (run: ~/.regroup/key; doctor: the daemon's)"},
    [OPTION_PORT] = {NULL, "--port", "PORT", "where the job's voters listen (default: by the job)"},
    [OPTION_START_TIMEOUT] = {NULL, "--start-timeout", "TIME", "wait for the other nodes (default: 2min)"},
    [OPTION_RESULT_DIR] = {NULL, "--result-dir", "DIR", "leave the exit code there, in a file for each task"},
    [OPTION_WATCH] = {NULL, "--watch", NULL, "show it again every second"},
    [OPTION_ALL] = {NULL, "--all", NULL, "list everything, however long that is"},
    [OPTION_GROUP] = {NULL, "--group", "GROUP", "only this group's events"},
    [OPTION_SINCE] = {NULL, "--since", "TIME", "only from then on: 10min, or 2031-05-17T09:30:00Z"},
    [OPTION_FOLLOW] = {NULL, "--follow", NULL, "go on printing events as they happen"},
    [OPTION_TRACE] = {NULL, "--trace", NULL, "print a timeline that Perfetto opens"},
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
};

const struct option_spec *option_spec(enum cli_option option)
{
    return &options[option];
}

bool option_is_in(uint64_t bits, enum cli_option option)
{
    return (bits & (1ULL << option)) != 0;
}

enum cli_option option_find(const char *word, const char **attached)
{
    size_t length = strcspn(word, "=");
    for (enum cli_option i = 0; i < OPTION_COUNT; i++) {
        if (strlen(options[i].name) == length && strncmp(word, options[i].name, length) == 0) {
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

char **arguments_take_options(struct cli_arguments *arguments, char **words)
{
    while (*words && **words == '-' && strcmp(*words, "--") != 0) {
        const char *value;
        enum cli_option option = option_find(*words, &value);
        if (option == OPTION_COUNT) {
            print_error("unknown option '%s'; see 'regroup --help'", *words);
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
    printf("  %-22s%s\n", form.text, option->help);
}

void arguments_print_help(uint64_t allowed)
{
    printf("\nOptions:\n");
    for (enum cli_option i = 0; i < OPTION_COUNT; i++)
        if (option_is_in(allowed, i))
            print_option_help(&options[i]);
}
