/* Names, makes and removes the mark. */
#include "client/cli/run/meeting/presence.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct presence_mark presence_mark_of(const struct attendance *attendance)
{
    struct presence_mark mark = {""};
    const struct run_config *config = attendance->config;
    const char *home = getenv("HOME");
    if (config->torchrun.nodes_min > 1 || !home || *home != '/' || strlen(home) > PATH_MAX / 2)
        return mark;
    char *terms[MEETING_TERMS + 2] = {(char *)attendance->place.text};
    for (size_t i = 0; i < attendance->hello.n_terms; i++)
        terms[i + 1] = attendance->terms[i].value;
    const struct task_map no_hosts = {0};
    snprintf(mark.path, sizeof mark.path, "%s/.regroup/present-%s-%08" PRIx32 "%08" PRIx32, home,
             attendance->name, task_map_job_digest(&no_hosts, terms),
             task_map_job_digest(&no_hosts, config->program));
    return mark;
}

bool presence_is_marked(const struct presence_mark *mark)
{
    return *mark->path && access(mark->path, F_OK) == 0;
}

void presence_set(const struct presence_mark *mark)
{
    int fd = *mark->path ? open(mark->path, O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR) : -1;
    if (fd >= 0)
        close(fd);
}

void presence_clear(const struct presence_mark *mark)
{
    if (*mark->path)
        unlink(mark->path);
}
