/* Tells Python scripts from other programs, and finds the Python that the user means. */
#include "client/cli/run/config/program.h"

#include <assert.h>
#include <elf.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/errors.h"
#include "client/cli/input.h"

/* Where pip puts this program: PREFIX/lib/python3.12/site-packages/regroup/native/bin/regroup. */
#define WHEEL_PATTERN "*/lib*/python3*/*-packages/regroup/native/bin/regroup"

enum {
    LEVELS_BELOW_VERSION = 5, /* in that path */
    FIRST_LINE_BYTES_MAX = 256,
    PYTHON_WORDS_MAX = 3, /* python -u -m */
};

static bool is_file(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

static bool is_executable(const char *path)
{
    return is_file(path) && access(path, X_OK) == 0;
}

/* As execvp searches. */
static bool find_on_path(const char *name, char path[PATH_MAX])
{
    for (const char *folders = getenv("PATH"); folders;) {
        int length = (int)strcspn(folders, ":");
        snprintf(path, PATH_MAX, "%.*s%s%s", length, folders, length > 0 ? "/" : "", name);
        if (is_executable(path))
            return true;
        folders = folders[length] ? folders + length + 1 : NULL;
    }
    return false;
}

static bool is_on_path(const char *name)
{
    char path[PATH_MAX];
    return find_on_path(name, path);
}

/* Empty if it cannot be read. */
static void read_first_line(const char *path, char line[FIRST_LINE_BYTES_MAX])
{
    FILE *file = fopen(path, "re");
    if (!file || !fgets(line, FIRST_LINE_BYTES_MAX, file))
        *line = '\0';
    if (file)
        fclose(file);
}

static bool names_interpreter(const char *first_line)
{
    return strncmp(first_line, "#!", 2) == 0;
}

bool program_is_binary(const char *word)
{
    char path[PATH_MAX];
    bool is_path = strchr(word, '/') != NULL;
    if (!is_path && !find_on_path(word, path))
        return false;
    char line[FIRST_LINE_BYTES_MAX];
    read_first_line(is_path ? word : path, line);
    return strncmp(line, ELFMAG, SELFMAG) == 0;
}

bool program_is_python_script(const char *path)
{
    if (!is_file(path)) {
        char entry[PATH_MAX];
        snprintf(entry, sizeof entry, "%s/__main__.py", path);
        return is_file(entry);
    }
    if (fnmatch("*.py", path, 0) == 0 || fnmatch("*.py[cz]", path, 0) == 0)
        return true;
    char line[FIRST_LINE_BYTES_MAX];
    read_first_line(path, line);
    return names_interpreter(line) && strstr(line, "python");
}

static bool runs_by_itself(const char *script)
{
    if (!strchr(script, '/'))
        return is_on_path(script);
    if (!is_executable(script))
        return false;
    /* Some file systems call every file executable. */
    char line[FIRST_LINE_BYTES_MAX];
    read_first_line(script, line);
    return names_interpreter(line);
}

static bool needs_python(const struct cli_arguments *arguments, bool is_torchrun_line)
{
    if (arguments->values[OPTION_MODULE] || arguments->values[OPTION_RUN_PATH])
        return true;
    const char *word = arguments->program[0];
    if (arguments->values[OPTION_NO_PYTHON] || !program_is_python_script(word))
        return false;
    return is_torchrun_line || !runs_by_itself(word);
}

/* Cuts off the path's last part, and returns that. */
static const char *cut_last_part(char *path)
{
    char *slash = strrchr(path, '/');
    *slash = '\0';
    return slash + 1;
}

/* The Python into which pip has installed this program, even if its environment is not the active one. NULL
 * if it was installed in another way. */
static char *find_python_of_wheel(void)
{
    /* As it was executed: an installer may have made it a link into its cache. */
    const char *own = (const char *)getauxval(AT_EXECFN); /* NOLINT(performance-no-int-to-ptr) */
    if (!own || fnmatch(WHEEL_PATTERN, own, 0) != 0)
        return NULL;
    char prefix[PATH_MAX];
    snprintf(prefix, sizeof prefix, "%s", own);
    for (int i = 0; i < LEVELS_BELOW_VERSION; i++)
        cut_last_part(prefix);
    const char *name = cut_last_part(prefix);
    cut_last_part(prefix);
    char *python;
    check_allocation(asprintf(&python, "%s/bin/%s", prefix, name) >= 0);
    if (is_executable(python))
        return python;
    free(python);
    /* An install into the user's home has no Python beside it, and belongs to the system's of that version.
     */
    return is_on_path(name) ? allocated(strdup(name)) : NULL;
}

/* The caller frees it. NULL if there is none. */
static char *find_python(void)
{
    const char *chosen = getenv_nonempty("PYTHON_EXEC");
    if (chosen)
        return allocated(strdup(chosen));
    char *python = find_python_of_wheel();
    if (python)
        return python;
    if (is_on_path("python3"))
        return allocated(strdup("python3"));
    return is_on_path("python") ? allocated(strdup("python")) : NULL;
}

char **program_command(const struct cli_arguments *arguments, bool is_torchrun_line)
{
    assert(arguments->program[0]);
    size_t given = 0;
    while (arguments->program[given])
        given++;
    char **command = allocated(calloc(PYTHON_WORDS_MAX + given + 1, sizeof *command));
    size_t count = 0;
    if (needs_python(arguments, is_torchrun_line)) {
        command[count++] = find_python();
        if (!command[0]) {
            print_error("there is no python3 on PATH to run %s; name one in PYTHON_EXEC",
                        arguments->program[0]);
            free(command);
            return NULL;
        }
        command[count++] = allocated(strdup("-u"));
        if (arguments->values[OPTION_MODULE])
            command[count++] = allocated(strdup("-m"));
    }
    for (size_t i = 0; i < given; i++)
        command[count++] = allocated(strdup(arguments->program[i]));
    return command;
}

void program_free(char **command)
{
    for (char **word = command; word && *word; word++)
        free(*word);
    free(command);
}
