/* Names, writes, reads and removes the mark. */
#include "client/cli/run/output/presence.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/bounds.h"
#include "proto/text.h"

struct presence_mark presence_mark_of(const char *machine, uint64_t digest)
{
    struct presence_mark mark = {""};
    const char *home = getenv("HOME");
    if (home && *home == '/' && strlen(home) <= PATH_MAX / 2)
        snprintf(mark.path, sizeof mark.path, "%s/.regroup/present-%s-%016" PRIx64, home, machine, digest);
    return mark;
}

uint32_t presence_read(const struct presence_mark *mark)
{
    FILE *file = *mark->path ? fopen(mark->path, "re") : NULL;
    if (!file)
        return 0;
    char line[16] = "";
    uint64_t tasks;
    bool is_whole = fgets(line, sizeof line, file) && number_parse(line, NODES_MAX, &tasks) && tasks > 0;
    fclose(file);
    return is_whole ? (uint32_t)tasks : NODES_MAX;
}

void presence_set(const struct presence_mark *mark, uint32_t tasks)
{
    if (!*mark->path)
        return;
    struct presence_mark folder = *mark;
    *strrchr(folder.path, '/') = '\0';
    mkdir(folder.path, S_IRWXU);
    FILE *file = fopen(mark->path, "we");
    if (!file)
        return;
    fprintf(file, "%" PRIu32, tasks);
    /* It is for when the machine loses its power. */
    if (fflush(file) == 0)
        fsync(fileno(file));
    fclose(file);
}

void presence_clear(const struct presence_mark *mark)
{
    if (*mark->path)
        unlink(mark->path);
}
