/* Finds the commands in which a Python itself runs a script or a module. */
#include "client/cli/run/config/preload.h"

#include <regex.h>
#include <string.h>

#include "client/cli/errors.h"
#include "client/cli/run/config/program.h"

#define PACKAGE "[A-Za-z_][A-Za-z0-9_]*"

static bool matches(const char *pattern, const char *text)
{
    regex_t compiled;
    check_allocation(regcomp(&compiled, pattern, REG_EXTENDED | REG_NOSUB) == 0);
    bool is_match = regexec(&compiled, text, 0, NULL, 0) == 0;
    regfree(&compiled);
    return is_match;
}

/* The fork server depends on this list: with -E, -I or -S, Python would run the script in its place. Others,
 * such as -X importtime, ask for a real start. */
static bool runs_script_or_module(char *const *arguments)
{
    while (*arguments && matches("^-[uBOs]+$", *arguments))
        arguments++;
    if (*arguments && strcmp(*arguments, "-m") == 0)
        return arguments[1] != NULL;
    return *arguments && matches("^[^-].*\\.py$", *arguments);
}

/* A wrapper, even one named python, may do something else for each rank, such as bind it to a GPU's cores. */
static bool is_plain_python(char *const *command)
{
    return matches("(^|/)python[0-9.]*$", command[0]) && program_is_binary(command[0]) &&
           runs_script_or_module(command + 1);
}

bool preload_parse(const char *option, char *const *command, struct preload *preload)
{
    *preload = (struct preload){.packages = ""};
    if (option && strcmp(option, "none") == 0)
        return true;
    preload->is_wanted = is_plain_python(command);
    if (!option)
        return true;
    if (!matches("^" PACKAGE "(," PACKAGE ")*$", option))
        return print_error("--preload takes none, or top-level packages as in timm,diffusers, not '%s'",
                           option);
    if (!preload->is_wanted)
        return print_error(
            "--preload needs a Python, with no wrapper around it, that runs a .py file or -m MODULE");
    preload->packages = option;
    return true;
}
