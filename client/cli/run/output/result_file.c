/* Writes the files of --result-dir, which deploy/slurm/regroup.sbatch reads. */
#include "client/cli/run/output/result_file.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "client/cli/errors.h"
#include "client/cli/exit_code.h"

#define UNFINISHED ".unfinished"

struct result_path {
    char text[PATH_MAX];
};

static struct result_path path_of(const struct run_config *config, const char *suffix)
{
    struct result_path path;
    snprintf(path.text, sizeof path.text, "%s/%" PRIu32 "%s", config->result_dir, config->task_map.rank,
             suffix);
    return path;
}

bool result_check_folder(const struct run_config *config)
{
    if (config->result_dir && access(config->result_dir, W_OK | X_OK) != 0)
        return print_error("cannot write into --result-dir %s: %m", config->result_dir);
    return true;
}

void result_mark_unfinished(const struct run_config *config)
{
    if (!config->result_dir)
        return;
    struct result_path path = path_of(config, UNFINISHED);
    FILE *file = fopen(path.text, "we");
    if (!file || fclose(file) != 0)
        print_error("cannot write %s: %m", path.text);
}

void result_clear_unfinished(const struct run_config *config)
{
    if (config->result_dir)
        unlink(path_of(config, UNFINISHED).text);
}

void result_write(const struct run_config *config, int code)
{
    if (!config->result_dir)
        return;
    struct result_path path = path_of(config, "");
    FILE *file = fopen(path.text, "we");
    if (file)
        fprintf(file, "%d\n", code);
    if (!file || fclose(file) != 0)
        print_error("cannot write %s: %m", path.text);
    if (code == CODE_OK)
        result_clear_unfinished(config);
}
