/* A mark in the home folder that this machine is in a job which may start with fewer than all its nodes. A
 * task leaves it there unless it has seen the job's end. If the job is over by the time the lost nodes come
 * back, nothing else tells their commands from a new launch, and they would do the job again. */
#ifndef CLIENT_CLI_RUN_OUTPUT_PRESENCE_H
#define CLIENT_CLI_RUN_OUTPUT_PRESENCE_H

#include <limits.h>
#include <stdint.h>

struct presence_mark {
    char path[PATH_MAX]; /* empty if there is to be none, and then the functions do nothing */
};

/* The digest stands for the command. */
struct presence_mark presence_mark_of(const char *machine, uint64_t digest);

/* How many tasks the job had; 0 if there is no mark. */
uint32_t presence_read(const struct presence_mark *mark);

/* A home folder that cannot be written is no reason to fail a job, so these do not. */
void presence_set(const struct presence_mark *mark, uint32_t tasks);
void presence_clear(const struct presence_mark *mark);

#endif
