/* What the commands share. Each returns its exit code. */
#ifndef CLIENT_CLI_COMMAND_H
#define CLIENT_CLI_COMMAND_H

#include <stdbool.h>
#include <stdint.h>

#include "client/cli/arguments.h"

enum exit_code {
    CODE_OK = 0,
    CODE_FAILED = 1,
    CODE_USAGE = 2,
    CODE_NO_DAEMON = 3,
    CODE_WARNINGS = 4,
    CODE_CANNOT_EXECUTE = 126,
    CODE_NOT_FOUND = 127,
    CODE_SIGNAL_BASE = 128,
};

enum { TAKES_PROGRAM = -1 };

struct command {
    const char *name, *usage, *summary;
    int operands; /* the most that it takes, or TAKES_PROGRAM */
    uint64_t options;
    int (*execute)(const struct arguments *arguments);
};

int run_command(const struct arguments *arguments);
int status_command(const struct arguments *arguments);
int events_command(const struct arguments *arguments);
int why_command(const struct arguments *arguments);
int nodes_command(const struct arguments *arguments);
int keygen_command(const struct arguments *arguments);
int voter_command(const struct arguments *arguments);
int gpu_command(const struct arguments *arguments);
int evict_command(const struct arguments *arguments);
int drain_command(const struct arguments *arguments);
int undrain_command(const struct arguments *arguments);
int doctor_command(const struct arguments *arguments);

/* Prints "regroup: ..." on stderr, as one line of printable ASCII. Returns false, for the caller to pass on.
 */
__attribute__((format(printf, 1, 2))) bool complain(const char *format, ...);

/* These complain unless the name is NULL or valid. */
bool check_group_name(const char *name);
bool check_node_name(const char *name);

/* Complains unless the text is a number that fits. */
bool parse_member_id(const char *text, uint32_t *id);

/* Complains if anything printed so far could not be written. */
bool flush_output(void);

/* Returns the result of an allocation, or exits if that is NULL. */
void *allocated(void *memory);

/* The caller frees it. */
void *sorted_copy(const void *items, size_t count, size_t size, int (*compare)(const void *, const void *));

#endif
