/* regroup: finds the command and hands it its arguments. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/arguments.h"
#include "client/cli/command.h"
#include "client/cli/completion.h"
#include "client/cli/errors.h"
#include "client/cli/exit_code.h"

#define COMMON_OPTIONS (OPTION_BIT(JSON) | OPTION_BIT(SOCKET) | OPTION_BIT(HELP) | OPTION_BIT(VERSION))

/* The first is also the bare command. */
static const struct cli_command commands[] = {
    {"status", "[GROUP] [OPTION]...", "Show the groups and their members", 1,
     COMMON_OPTIONS | OPTION_BIT(WATCH) | OPTION_BIT(ALL) | OPTION_BIT(RECONNECT), status_command},
    {"events", "[OPTION]...", "Show who left, why, and how long each recovery took", 0,
     COMMON_OPTIONS | OPTION_BIT(GROUP) | OPTION_BIT(SINCE) | OPTION_BIT(FOLLOW) | OPTION_BIT(TRACE) |
         OPTION_BIT(RECONNECT),
     events_command},
    {"why", "GROUP MEMBER [OPTION]...", "Explain a member's exclusion and the recovery from it", 2,
     COMMON_OPTIONS, why_command},
    {"report", "[FILE] [OPTION]...", "Sum up the lost GPU time, from the history or from saved events", 1,
     COMMON_OPTIONS | OPTION_BIT(GROUP) | OPTION_BIT(SINCE) | OPTION_BIT(HTML) | OPTION_BIT(ALL),
     report_command},
    {"run", "[OPTION]... [--] PROGRAM [ARGUMENT]...", "Start a group's members, here or across nodes",
     TAKES_PROGRAM,
     COMMON_OPTIONS | OPTION_BIT(SIZE) | OPTION_BIT(NAME) | OPTION_BIT(MIN_SIZE) | OPTION_BIT(GRACE) |
         OPTION_BIT(MAX_SIZE) | OPTION_BIT(UNIT) | OPTION_BIT(SPARES) | OPTION_BIT(RESPAWN) |
         OPTION_BIT(MAX_RESTARTS) | OPTION_BIT(PRELOAD) | OPTION_BIT(PRIVATE) | OPTION_BIT(SET) |
         OPTION_BIT(RECONNECT) | OPTION_BIT(HOSTS) | OPTION_BIT(NODE_RANK) | OPTION_BIT(KEY_FILE) |
         OPTION_BIT(PORT) | OPTION_BIT(START_TIMEOUT) | OPTION_BIT(RESULT_DIR) | OPTION_BIT(LOG_DIR) |
         TORCHRUN_OPTIONS,
     run_command},
    {"evict", "GROUP MEMBER [OPTION]...", "Remove a member from its group", 2,
     COMMON_OPTIONS | OPTION_BIT(NOW), evict_command},
    {"nodes", "[OPTION]...", "Show the cluster's nodes and its quorum", 0,
     COMMON_OPTIONS | OPTION_BIT(WATCH) | OPTION_BIT(ALL) | OPTION_BIT(RECONNECT), nodes_command},
    {"drain", "NODE [OPTION]...", "Move every job off a node, and keep it empty", 1,
     COMMON_OPTIONS | OPTION_BIT(REASON) | OPTION_BIT(NOW) | OPTION_BIT(WAIT) | OPTION_BIT(TIMEOUT),
     drain_command},
    {"undrain", "NODE [OPTION]...", "Let a drained or quarantined node take members again", 1, COMMON_OPTIONS,
     undrain_command},
    {"settings", "[OPTION]...", "Show the daemon's settings in effect, and where each came from", 0,
     COMMON_OPTIONS, settings_command},
    {"keygen", "FILE [OPTION]...", "Make the cluster's key, or rotate it", 1,
     COMMON_OPTIONS | OPTION_BIT(ADD) | OPTION_BIT(PROMOTE) | OPTION_BIT(RETIRE), keygen_command},
    {"voter", "replace OLD NEW=HOST:PORT [OPTION]...", "Replace a voter while jobs run", 3, COMMON_OPTIONS,
     voter_command},
    {"gpu", "clear NODE [GPU] [OPTION]...", "Let members use a GPU again that was marked as failed", 3,
     COMMON_OPTIONS, gpu_command},
    {"doctor", "[OPTION]...", "Check this node's setup, and say what to do about each fault", 0,
     COMMON_OPTIONS | OPTION_BIT(TIMEOUT) | OPTION_BIT(KEY_FILE), doctor_command},
};

enum { COMMAND_COUNT = sizeof commands / sizeof *commands };

static void print_overview(void)
{
    printf("Usage: regroup [COMMAND] [OPTION]...\n\n"
           "regroup keeps a job running when its members fail.\n\nCommands:\n");
    for (size_t i = 0; i < COMMAND_COUNT; i++)
        printf("  %-9s%s%s\n", commands[i].name, commands[i].summary, i == 0 ? " (the default)" : "");
    arguments_print_help(COMMON_OPTIONS);
    printf("\n'regroup COMMAND --help' shows a command's own options.\n");
}

static void print_help(const struct cli_command *command)
{
    printf("Usage: regroup %s %s\n\n%s.\n", command->name, command->usage, command->summary);
    arguments_print_help(command->options);
}

static const struct cli_command *find_command(const char *name)
{
    for (size_t i = 0; i < COMMAND_COUNT; i++)
        if (strcmp(name, commands[i].name) == 0)
            return &commands[i];
    print_error("unknown command '%s'; see 'regroup --help'", name);
    return NULL;
}

/* Takes the words that follow the command's name. */
static bool take_rest(const struct cli_command *command, char **words, struct cli_arguments *arguments)
{
    bool options_ended = false;
    int operands = 0;
    for (;;) {
        if (!options_ended)
            words = arguments_take_options(arguments, words);
        if (!words)
            return false;
        if (!*words)
            return true;
        if (!options_ended && strcmp(*words, "--") == 0) {
            options_ended = true;
            words++;
        } else if (command->operands == TAKES_PROGRAM) {
            arguments->program = words;
            return true;
        } else if (operands < command->operands) {
            arguments->operands[operands++] = *words++;
        } else {
            return print_error("unexpected '%s'; usage: regroup %s %s", *words, command->name,
                               command->usage);
        }
    }
}

/* Otherwise a socket or a pipe would take the number of a closed stream, and be written to. */
static void fill_closed_streams(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            (void)open("/dev/null", O_RDWR);
}

int main(int argc, char **argv)
{
    fill_closed_streams();
    if (argc > 2 && strcmp(argv[1], COMPLETION_REQUEST) == 0)
        return completion_print(commands, COMMAND_COUNT, argv + 2);
    struct cli_arguments arguments = {0};
    char **words = argv;
    if (argc > 0) /* a program can be executed without even its name */
        words++;
    words = arguments_take_options(&arguments, words);
    if (!words)
        return CODE_USAGE;
    bool named = *words != NULL;
    const struct cli_command *command = &commands[0];
    if (named) {
        command = find_command(*words);
        words++;
    }
    if (!command || !take_rest(command, words, &arguments) ||
        !arguments_check_allowed(&arguments, command->options, command->name))
        return CODE_USAGE;

    if (arguments.values[OPTION_VERSION])
        printf("regroup %s\n", REGROUP_VERSION);
    else if (!arguments.values[OPTION_HELP])
        return command->execute(&arguments);
    else if (named)
        print_help(command);
    else
        print_overview();
    return code_after_flush(CODE_OK);
}
