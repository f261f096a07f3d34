/* The commands, and those that drive the group. A command that starts with "&" runs on a thread of its own,
 * and "await" gives its answer. SIGUSR1 cancels any wait, and SIGUSR2 ends what "linger" starts. */
#include "member.h"

#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <regroup/subgroup.h>
#include <regroup/transfer.h>

enum { POLL_US = 1000 };

regroup_group *group;
const regroup_view *view;

static const regroup_view *subviews[SUMS_MAX]; /* the first stands for the whole group */
static bool is_summed[SUMS_MAX];
static const regroup_view *earlier_view; /* of the epoch before the latest begin's */
static atomic_bool is_cancelled;

static _Thread_local bool is_background;
static atomic_bool should_linger; /* the background thread is to stay in options.cancelled */
static atomic_bool is_lingering;

static void on_cancel_signal(int number)
{
    is_cancelled = true;
}

static void on_proceed_signal(int number)
{
    should_linger = false;
}

static int cancelled(void *user)
{
    if (is_background && should_linger) {
        is_lingering = true;
        while (should_linger)
            usleep(POLL_US);
        is_lingering = false;
    }
    return is_cancelled;
}

static regroup_result do_join(struct command *command)
{
    regroup_options options = REGROUP_OPTIONS_INIT;
    options.backend = getenv("MEMBER_OWN_BACKEND") ? own_backend() : backend_start();
    options.stateless = true;
    options.cancelled = cancelled;
    return regroup_join(&options, &group);
}

static void describe(json_t *answer, const regroup_view *described)
{
    json_t *ids = json_array();
    for (int rank = 0; rank < described->size; rank++)
        json_array_append_new(ids, json_integer(described->members[rank].id));
    json_object_update_new(answer, json_pack("{sI si so}", "epoch", (json_int_t)described->epoch, "rank",
                                             described->rank, "members", ids));
}

static regroup_result do_begin(struct command *command)
{
    regroup_result result = regroup_begin(group, &view);
    if (result)
        return result;
    transfers_settle(command->answer, false);
    memset(is_summed, 0, sizeof is_summed);
    if (subviews[0] != view)
        earlier_view = subviews[0];
    subviews[0] = view;
    describe(command->answer, view);
    return result;
}

/* commit [FLAGS] */
static regroup_result do_commit(struct command *command)
{
    regroup_result result = regroup_commit(group, (unsigned)command->numbers[1]);
    bool has_wrong_flags = command->numbers[1] & ~(REGROUP_COMMIT_NO_ADVANCE | REGROUP_COMMIT_LOCAL);
    if (!has_wrong_flags)
        transfers_settle(command->answer, result == REGROUP_OK);
    json_t *sums = json_array();
    for (int i = 0; i < SUMS_MAX && result == REGROUP_OK; i++)
        if (is_summed[i])
            json_array_append_new(sums, json_integer(backend_read(i)));
    json_object_set_new(command->answer, "sums", sums);
    return result;
}

static regroup_result do_leave(struct command *command)
{
    regroup_result result = regroup_leave(group);
    group = NULL;
    json_object_set_new(command->answer, "lingers", json_boolean(is_lingering));
    transfers_settle(command->answer, false);
    return result;
}

/* Answers once the background thread is inside options.cancelled, where it stays. */
static regroup_result do_linger(struct command *command)
{
    should_linger = true;
    while (!is_lingering)
        usleep(POLL_US);
    return REGROUP_OK;
}

/* Has the commands use the view of the epoch before, as a late thread does, or the latest again. */
static regroup_result do_swap_views(struct command *command)
{
    view = view == earlier_view ? subviews[0] : earlier_view;
    return REGROUP_OK;
}

static regroup_result do_break(struct command *command)
{
    return regroup_report_broken(group, "the test says so");
}

/* open NUMBER RANK... */
static regroup_result do_open(struct command *command)
{
    const regroup_view **subview = &subviews[command->numbers[1]];
    regroup_result result = regroup_subgroup_open(view, &command->numbers[2], command->count - 2, subview);
    if (result == REGROUP_OK)
        describe(command->answer, *subview);
    return result;
}

/* close NUMBER */
static regroup_result do_close(struct command *command)
{
    return regroup_subgroup_close(subviews[command->numbers[1]]);
}

/* reduce NUMBER, where 0 is the whole group */
static regroup_result do_reduce(struct command *command)
{
    int number = command->numbers[1];
    is_summed[number] = true;
    return backend_reduce(subviews[number], number);
}

/* reduce_together LAST: in the group and in the subgroups up to this number */
static regroup_result do_reduce_together(struct command *command)
{
    int count = command->numbers[1] + 1;
    memset(is_summed, true, (size_t)count);
    return backend_reduce_together(subviews, count);
}

static regroup_result do_block(struct command *command)
{
    backend_block();
    return REGROUP_OK;
}

static regroup_result do_usage(struct command *command)
{
    struct mallinfo2 heap = mallinfo2();
    size_t heap_bytes = heap.uordblks + heap.hblkhd;
    json_object_update_new(command->answer, json_pack("{sI si}", "heap", (json_int_t)heap_bytes,
                                                      "communicators", own_backend_live_count()));
    return REGROUP_OK;
}

/* The child lives as long as its parent. It has run its fork handlers by the time of the answer. */
static regroup_result do_fork(struct command *command)
{
    int started[2], parent_lives[2];
    if (pipe(started) != 0 || pipe(parent_lives) != 0)
        abort();
    pid_t child = fork();
    close(started[1]);
    char nothing;
    if (child == 0) {
        close(parent_lives[1]);
        _exit((int)read(parent_lives[0], &nothing, 1));
    }
    if (child < 0 || read(started[0], &nothing, 1) != 0)
        abort();
    json_object_set_new(command->answer, "child", json_integer(child));
    return REGROUP_OK;
}

static const struct {
    const char *name;
    regroup_result (*run)(struct command *command);
} commands[] = {
    {"join", do_join},         {"begin", do_begin},       {"commit", do_commit},
    {"leave", do_leave},       {"break", do_break},       {"usage", do_usage},
    {"fork", do_fork},         {"put", do_put},           {"get", do_get},
    {"put_many", do_put_many}, {"get_many", do_get_many}, {"send", do_send},
    {"receive", do_receive},   {"wait", do_wait},         {"open", do_open},
    {"close", do_close},       {"reduce", do_reduce},     {"reduce_together", do_reduce_together},
    {"block", do_block},       {"linger", do_linger},     {"swap_views", do_swap_views},
};

static void split_into_words(struct command *command)
{
    char *rest = command->line;
    for (int i = 0; i < WORDS_MAX; i++) {
        const char *word = strtok_r(rest, "& \n", &rest);
        command->words[i] = word ? word : "";
        command->numbers[i] = (int)strtol(command->words[i], NULL, 10);
        command->count += word != NULL;
    }
}

static void obey(struct command *command)
{
    split_into_words(command);
    size_t index = 0;
    while (strcmp(commands[index].name, command->words[0]) != 0)
        if (++index == sizeof commands / sizeof *commands)
            abort();
    command->answer = json_object();
    regroup_result result = commands[index].run(command);
    json_object_update_new(command->answer, json_pack("{ss ss ss?}", "did", command->words[0], "result",
                                                      regroup_result_name(result), "error",
                                                      result ? regroup_last_error() : NULL));
}

static void *obey_in_background(void *command)
{
    is_background = true;
    obey(command);
    return NULL;
}

static void print_answer(struct command *command)
{
    if (group)
        json_object_set_new(command->answer, "pending",
                            json_integer((json_int_t)regroup_transfers_pending(group)));
    json_dumpf(command->answer, stdout, 0);
    puts("");
    fflush(stdout);
    json_decref(command->answer);
}

int main(void)
{
    signal(SIGUSR1, on_cancel_signal);
    signal(SIGUSR2, on_proceed_signal);
    json_object_seed(1); /* before there are threads */
    struct command background;
    pthread_t thread;
    bool has_thread = false;
    for (struct command command = {0}; fgets(command.line, sizeof command.line, stdin); command.count = 0) {
        if (command.line[0] == '&' && !has_thread) {
            background = command;
            has_thread = pthread_create(&thread, NULL, obey_in_background, &background) == 0;
        } else if (strcmp(command.line, "await\n") == 0 && has_thread) {
            pthread_join(thread, NULL);
            has_thread = false;
            print_answer(&background);
        } else {
            obey(&command);
            print_answer(&command);
        }
    }
    return EXIT_SUCCESS;
}
