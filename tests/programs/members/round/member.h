/* A member for what a program can do inside a round: the store, transfers and listed subgroups. It is driven
 * as worker.c is, with one command on each line, and answers each with a line of JSON. */
#ifndef TESTS_ROUND_MEMBER_H
#define TESTS_ROUND_MEMBER_H

#include <stdbool.h>

#include <jansson.h>

#include <regroup/regroup.h>

enum { WORDS_MAX = 16, SUMS_MAX = 300 };

struct command {
    char line[256];
    const char *words[WORDS_MAX]; /* the first is the name; "" past the last */
    int numbers[WORDS_MAX];       /* each word as a number, or 0 */
    int count;
    json_t *answer;
};

extern regroup_group *group;
extern const regroup_view *view;

/* store.c */
regroup_result do_put(struct command *command);
regroup_result do_get(struct command *command);
regroup_result do_put_many(struct command *command);
regroup_result do_get_many(struct command *command);

/* transfers.c */
regroup_result do_send(struct command *command);
regroup_result do_receive(struct command *command);
regroup_result do_wait(struct command *command);

/* For when the library has let go of the buffers: says how many arrived whole, and frees them all. */
void transfers_settle(json_t *answer, bool have_finished);

/* tcp.c or nccl.c. Each sum has a stream of its own, and adds 1 << id for every member. */
const regroup_backend *backend_start(void);
regroup_result backend_reduce(const regroup_view *among, int sum);
regroup_result backend_reduce_together(const regroup_view *const *among, int count);
int64_t backend_read(int sum);

/* Blocks outside the library, as long as any kernel runs. */
void backend_block(void);

/* own_backend.c: one with only the required functions, which counts its communicators. */
const regroup_backend *own_backend(void);
int own_backend_live_count(void);

#endif
