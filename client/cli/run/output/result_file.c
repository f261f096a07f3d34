/* Writes the files of --result-dir, which deploy/slurm/regroup.sbatch reads. */
#include "client/cli/run/output/result_file.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/errors.h"
#include "client/cli/exit_code.h"
#include "client/cli/run/core/job_outcome.h"

#define UNFINISHED ".unfinished"

struct result_path {
    char text[PATH_MAX];
};

static struct result_path path_of(const struct run_config *config, uint32_t rank, const char *suffix)
{
    struct result_path path;
    snprintf(path.text, sizeof path.text, "%s/%" PRIu32 "%s", config->result_dir, rank, suffix);
    return path;
}

static struct result_path mark_of(const struct run_config *config, uint32_t rank)
{
    struct result_path path;
    snprintf(path.text, sizeof path.text, "%s/.%" PRIu32 ".present", config->result_dir, rank);
    return path;
}

/* An empty line leaves the file empty. */
static void write_file(struct result_path path, const char *line)
{
    FILE *file = fopen(path.text, "we");
    if (file && *line)
        fprintf(file, "%s\n", line);
    if (!file || fclose(file) != 0)
        print_error("cannot write %s: %m", path.text);
}

bool result_check_folder(const struct run_config *config)
{
    if (config->result_dir && access(config->result_dir, W_OK | X_OK) != 0)
        return print_error("cannot write into --result-dir %s: %m", config->result_dir);
    return true;
}

void result_mark_unfinished(const struct run_config *config)
{
    if (config->result_dir)
        write_file(path_of(config, config->task_map.rank, UNFINISHED), "");
}

static struct fixed_text name_this_machine(void)
{
    char name[HOST_BYTES_MAX + 1] = "";
    gethostname(name, sizeof name - 1);
    return text_format("on %s", name);
}

void result_mark_present(const struct run_config *config)
{
    if (config->result_dir)
        write_file(mark_of(config, config->task_map.rank), name_this_machine().text);
}

/* In nanoseconds, by the file system's clock. 0 if there is no such file. */
static int64_t written_at(struct result_path path)
{
    struct stat status;
    if (stat(path.text, &status) != 0)
        return 0;
    return status.st_mtim.tv_sec * 1000000000LL + status.st_mtim.tv_nsec;
}

/* Empty unless the file has a whole one. */
static struct fixed_text read_line(struct result_path path)
{
    struct fixed_text line = NO_TEXT;
    FILE *file = fopen(path.text, "re");
    if (!file)
        return NO_TEXT;
    bool is_read = fgets(line.text, sizeof line.text, file) != NULL;
    fclose(file);
    char *end = is_read ? strchr(line.text, '\n') : NULL;
    if (!end)
        return NO_TEXT;
    *end = '\0';
    return line;
}

/* -1 if it has none. */
static long read_code(struct result_path path)
{
    struct fixed_text line = read_line(path);
    char *end;
    long code = strtol(line.text, &end, 10);
    return end != line.text && *end == '\0' ? code : -1;
}

/* By the same rule as deploy/slurm/regroup.sbatch. */
bool result_read_missed(const struct run_config *config, struct job_outcome *outcome)
{
    if (!config->result_dir)
        return false;
    bool has_rank = run_config_is_multi_task(config);
    uint32_t tasks = has_rank ? config->task_map.tasks : config->torchrun.nodes_max;
    int64_t since = 0;
    for (uint32_t rank = 0; rank < tasks; rank++)
        if (has_rank ? rank == config->task_map.rank
                     : strcmp(read_line(mark_of(config, rank)).text, name_this_machine().text) == 0)
            since = MAX(since, written_at(mark_of(config, rank)));

    bool is_known = false, has_failed = false;
    for (uint32_t rank = 0; since > 0 && rank < tasks; rank++) {
        struct result_path path = path_of(config, rank, "");
        long code = written_at(path) >= since ? read_code(path) : -1;
        is_known |= job_code_is_outcome(code);
        has_failed |= job_code_is_outcome(code) && code != CODE_OK;
        has_failed |= written_at(path_of(config, rank, UNFINISHED)) >= since;
    }
    if (is_known)
        *outcome = make_outcome(has_failed ? CODE_FAILED : CODE_OK,
                                text_format("the job has %s without this task, as %.400s shows",
                                            has_failed ? "failed" : "finished", config->result_dir));
    return is_known;
}

void result_clear_unfinished(const struct run_config *config)
{
    if (config->result_dir)
        unlink(path_of(config, config->task_map.rank, UNFINISHED).text);
}

void result_write(const struct run_config *config, int code)
{
    if (!config->result_dir)
        return;
    write_file(path_of(config, config->task_map.rank, ""), text_format("%d", code).text);
    if (job_code_is_outcome(code))
        unlink(mark_of(config, config->task_map.rank).text);
    if (code == CODE_OK)
        result_clear_unfinished(config);
}
