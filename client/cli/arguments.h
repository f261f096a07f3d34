/* The command line. Options are never abbreviated, so a new one cannot change what a script means. As in
 * torchrun, an underscore may stand for a hyphen inside a name. */
#ifndef CLIENT_CLI_ARGUMENTS_H
#define CLIENT_CLI_ARGUMENTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* In the order of the help. */
enum cli_option {
    OPTION_SIZE,
    OPTION_NAME,
    OPTION_MIN_SIZE,
    OPTION_MAX_SIZE,
    OPTION_UNIT,
    OPTION_SPARES,
    OPTION_RESPAWN,
    OPTION_MAX_RESTARTS,
    OPTION_PRELOAD,
    OPTION_GRACE,
    OPTION_PRIVATE,
    OPTION_SET,
    OPTION_HOSTS,
    OPTION_NODE_RANK,
    OPTION_KEY_FILE,
    OPTION_PORT,
    OPTION_START_TIMEOUT,
    OPTION_RESULT_DIR,
    OPTION_LOG_DIR,
    OPTION_WATCH,
    OPTION_ALL,
    OPTION_GROUP,
    OPTION_SINCE,
    OPTION_FOLLOW,
    OPTION_TRACE,
    OPTION_HTML,
    OPTION_RECONNECT,
    OPTION_ADD,
    OPTION_PROMOTE,
    OPTION_RETIRE,
    OPTION_NOW,
    OPTION_REASON,
    OPTION_WAIT,
    OPTION_TIMEOUT,
    OPTION_JSON,
    OPTION_SOCKET,
    OPTION_HELP,
    OPTION_VERSION,

    /* From here on they are torchrun's. */
    OPTION_NPROC_PER_NODE,
    OPTION_NNODES,
    OPTION_STANDALONE,
    OPTION_RDZV_ENDPOINT,
    OPTION_RDZV_ID,
    OPTION_RDZV_BACKEND,
    OPTION_RDZV_CONF,
    OPTION_MASTER_ADDR,
    OPTION_MASTER_PORT,
    OPTION_LOCAL_ADDR,
    OPTION_MODULE,
    OPTION_NO_PYTHON,
    OPTION_RUN_PATH,
    OPTION_ROLE,
    OPTION_SHUTDOWN_TIMEOUT,
    OPTION_SIGNALS_TO_HANDLE,
    OPTION_TEE,
    OPTION_REDIRECTS,
    OPTION_LOCAL_RANKS_FILTER,
    OPTION_LOG_LINE_PREFIX_TEMPLATE,
    OPTION_NUMA_BINDING,
    OPTION_EVENT_LOG_HANDLER,
    OPTION_MONITOR_INTERVAL,
    OPTION_START_METHOD,
    OPTION_COUNT
};

#define OPTION_BIT(name) (1ULL << OPTION_##name)
#define TORCHRUN_OPTIONS (OPTION_BIT(COUNT) - OPTION_BIT(NPROC_PER_NODE))
_Static_assert(OPTION_COUNT < 64, "a set of options is a uint64_t");

enum { SETTINGS_MAX = 64, OPERANDS_MAX = 3 };

struct cli_arguments {
    const char *values[OPTION_COUNT];   /* NULL if absent, "" for a switch, else the last value given */
    const char *settings[SETTINGS_MAX]; /* every --set */
    size_t setting_count;
    const char *operands[OPERANDS_MAX]; /* NULL if absent */
    char **program;                     /* for run: its words, ending with NULL; else NULL */
};

struct option_spec {
    const char *letter; /* "-n", or NULL */
    const char *name;   /* "--size" */
    const char *value;  /* what the help calls its value; NULL for a switch */
    const char *help;
};

/* An option of torchrun's that would make the job differ from what the user has asked for. */
struct refused_option {
    const char *name;
    const char *advice;
};

/* Ends with a NULL name. */
extern const struct refused_option refused_options[];

const struct option_spec *option_spec(enum cli_option option);

/* Whether the option's OPTION_BIT is among the bits. */
bool option_is_in(uint64_t bits, enum cli_option option);

/* OPTION_COUNT if there is none. *attached is the value within the word, as in --size=4 and -n4, or NULL. */
enum cli_option option_find(const char *word, const char **attached);

/* Takes options up to the next other word, "--" included, and returns where that is. Returns NULL after
 * printing an error. */
char **arguments_take_options(struct cli_arguments *arguments, char **words);

/* Prints an error for the first option that was given but is not among the allowed bits. */
bool arguments_check_allowed(const struct cli_arguments *arguments, uint64_t allowed, const char *command);

void arguments_print_help(uint64_t allowed);

#endif
