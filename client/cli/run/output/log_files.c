/* Makes the folders and the files. Each file is new, so nothing is ever written over. */
#include "client/cli/run/output/log_files.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/errors.h"
#include "client/cli/run/config/task_map.h"

enum {
    NAME_DRAWS_MAX = 100,
    FILES_PER_STREAM_MAX = 100000, /* of one local rank, in one start of the job */
};

bool log_files_are_wanted(const struct run_config *config)
{
    return config->log_dir && strcmp(config->log_dir, "/dev/null") != 0;
}

/* Makes each folder that the path names before a slash. */
static bool make_parents(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        struct stat status;
        bool exists = stat(path, &status) == 0 || mkdir(path, 0777) == 0 || errno == EEXIST;
        *slash = '/';
        if (!exists)
            return false;
    }
    return true;
}

/* The group's name, and the node's if the job has several tasks, as one part of a path. */
static void name_task(const struct run_config *config, char *name, size_t size)
{
    const struct task_map *map = &config->task_map;
    if (task_map_is_multi_task(map))
        snprintf(name, size, "%s_%.100s", config->name, task_map_node_name(map, map->own).text);
    else
        snprintf(name, size, "%s", config->name);
    for (char *slash = strchr(name, '/'); slash; slash = strchr(slash, '/'))
        *slash = '_';
}

/* Not by mkdtemp, whose mode would keep out those to whom the umask gives the logs. */
bool log_folder_make(struct log_folder *folder, const struct run_config *config)
{
    if (!*config->log_dir) {
        errno = ENOENT;
        return false;
    }
    char name[NAME_MAX];
    name_task(config, name, sizeof name);
    for (int draws = 0; draws < NAME_DRAWS_MAX; draws++) {
        uint32_t drawn;
        if (getrandom(&drawn, sizeof drawn, 0) != sizeof drawn)
            return false;
        char path[PATH_MAX];
        if (snprintf(path, sizeof path, "%s/%s_%06" PRIx32, config->log_dir, name, drawn >> 8) >= PATH_MAX) {
            errno = ENAMETOOLONG;
            return false;
        }
        if (make_parents(path) && mkdir(path, 0777) == 0) {
            memcpy(folder->path, path, sizeof path);
            return true;
        }
        if (errno != EEXIST)
            return false;
    }
    return false;
}

bool log_file_open(struct log_file *file, const struct log_folder *folder, uint32_t job_restarts,
                   uint32_t local_rank, int stream)
{
    *file = (struct log_file){.fd = -1};
    for (uint32_t earlier = 0; earlier < FILES_PER_STREAM_MAX; earlier++) {
        char number[16] = "";
        if (earlier > 0)
            snprintf(number, sizeof number, ".%" PRIu32, earlier);
        free(file->path);
        check_allocation(asprintf(&file->path, "%s/attempt_%" PRIu32 "/%" PRIu32 "/%s%s.log", folder->path,
                                  job_restarts, local_rank, stream == STDOUT_FILENO ? "stdout" : "stderr",
                                  number) >= 0);
        if (earlier == 0 && !make_parents(file->path))
            return false;
        file->fd = open(file->path, O_WRONLY | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, 0666);
        if (file->fd >= 0 || errno != EEXIST)
            break;
    }
    return file->fd >= 0;
}

bool log_file_write(const struct log_file *file, const char *bytes, size_t length)
{
    while (file->path && file->fd >= 0 && length > 0) {
        ssize_t written = TEMP_FAILURE_RETRY(write(file->fd, bytes, length));
        if (written < 0)
            return false;
        bytes += written;
        length -= written;
    }
    return true;
}

bool log_file_close(struct log_file *file)
{
    bool is_closed = !file->path || file->fd < 0 || close(file->fd) == 0;
    file->fd = -1;
    return is_closed;
}

void log_file_free(struct log_file *file)
{
    free(file->path);
    *file = (struct log_file){.fd = -1};
}
