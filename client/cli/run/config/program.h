/* The command that starts a member: the user's words, after a Python if they name a script or a module. */
#ifndef CLIENT_CLI_RUN_CONFIG_PROGRAM_H
#define CLIENT_CLI_RUN_CONFIG_PROGRAM_H

#include <stdbool.h>

#include "client/cli/arguments.h"

/* Whether Python could run what is at that path, and it is no program of another kind. */
bool program_is_python_script(const char *path);

/* Whether a command's first word names machine code, and not a script. */
bool program_is_binary(const char *word);

/* Ends with NULL. Outside torchrun's lines, a script that can be executed is left to its own first line.
 * Returns NULL after printing an error. */
char **program_command(const struct cli_arguments *arguments, bool is_torchrun_line);

/* NULL is allowed. */
void program_free(char **command);

#endif
