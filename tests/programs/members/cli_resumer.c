/* A member that resumes from a checkpoint: cli_resumer STEPS [HOOK].
 *
 * Its state is the sum of the steps' numbers, which it prints at the end. With CHECKPOINT in its environment
 * it allows restarts, rank 0 writes the step and the sum to that file after each tenth step and when the
 * group fails, and a first round sets the step to that of the file. With LOCAL_COMMITS its steps are not
 * voted.
 *
 * HOOK is a shell command that runs in each step from HOOK_FROM on, with STEP, RANK and ID set. Its exit code
 * says what the member is to do then. */
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include <regroup/tcp.h>

enum { CHECKPOINT_STEPS = 10 };
enum hook_order { GO_ON, CRASH, GIVE_UP, FAIL_GROUP, EXTRA_COLLECTIVE };

static regroup_group *group;
static const char *checkpoint;
static uint64_t sum;

static void save(void)
{
    char draft[4096];
    snprintf(draft, sizeof draft, "%s.%d", checkpoint, (int)getpid());
    FILE *file = fopen(draft, "we");
    if (!file)
        abort();
    fprintf(file, "%" PRIu64 " %" PRIu64 "\n", regroup_step(group), sum);
    if (fclose(file) != 0 || rename(draft, checkpoint) != 0)
        abort();
}

/* Leaves both as they are if there is no checkpoint. */
static void load(uint64_t *step, uint64_t *saved_sum)
{
    FILE *file = fopen(checkpoint, "re");
    if (!file)
        return;
    char line[64];
    char *rest = fgets(line, sizeof line, file);
    fclose(file);
    if (!rest)
        abort();
    *step = strtoull(line, &rest, 10);
    *saved_sum = strtoull(rest, NULL, 10);
}

static void resume(void)
{
    uint64_t step = 0;
    uint64_t saved_sum = 0;
    load(&step, &saved_sum);
    regroup_allow_restart(group);
    regroup_set_step(group, step);
    if (regroup_commit(group, REGROUP_COMMIT_NO_ADVANCE) != REGROUP_OK)
        return;
    sum = saved_sum;
    printf("resumed at step %" PRIu64 "\n", regroup_step(group));
}

static enum hook_order run_hook(const char *hook, const regroup_view *view)
{
    const char *from = getenv("HOOK_FROM");
    if (!hook || (from && view->step < strtoull(from, NULL, 10)))
        return GO_ON;
    char command[8192];
    snprintf(command, sizeof command, "STEP=%" PRIu64 " RANK=%d ID=%d; %s", view->step, view->rank,
             view->members[view->rank].id, hook);
    int status = system(command); /* NOLINT(cert-env33-c) */
    return WIFEXITED(status) ? (enum hook_order)WEXITSTATUS(status) : GO_ON;
}

static void take_step(const regroup_view *view, const char *hook)
{
    enum hook_order order = run_hook(hook, view);
    if (order == CRASH)
        _exit(7);
    if (order == GIVE_UP)
        regroup_give_up(group, "the sample is unreadable");
    if (order == FAIL_GROUP)
        _exit(regroup_fail_group(group, "the replicas have drifted") == REGROUP_OK ? 1 : 2);

    int64_t term = (int64_t)view->step;
    regroup_tcp_allreduce(view, &term, &term, 1, REGROUP_I64, REGROUP_MAX);
    if (order == EXTRA_COLLECTIVE)
        regroup_tcp_allreduce(view, &term, &term, 1, REGROUP_I64, REGROUP_MIN);
    if (regroup_commit(group, getenv("LOCAL_COMMITS") ? REGROUP_COMMIT_LOCAL : 0) != REGROUP_OK)
        return;
    sum += (uint64_t)term;
    if (checkpoint && view->rank == 0 && regroup_step(group) % CHECKPOINT_STEPS == 0)
        save();
}

static regroup_result train(uint64_t steps, const char *hook)
{
    regroup_protect(group, &sum, sizeof sum);
    while (regroup_step(group) < steps) {
        const regroup_view *view;
        regroup_result result = regroup_begin(group, &view);
        if (result != REGROUP_OK)
            return result;
        if (checkpoint && view->step == 0 && view->phase == 0)
            resume();
        else
            take_step(view, hook);
    }
    printf("the sum is %" PRIu64 "\n", sum);
    return REGROUP_OK;
}

int main(int argc, char **argv)
{
    if (argc < 2)
        return 2;
    setvbuf(stdout, NULL, _IOLBF, 0);
    checkpoint = getenv("CHECKPOINT");
    regroup_options options = REGROUP_OPTIONS_INIT;
    options.backend = regroup_backend_tcp();
    regroup_result result = regroup_join(&options, &group);
    if (result == REGROUP_OK) {
        puts("joined");
        result = train(strtoull(argv[1], NULL, 10), argv[2]);
    }
    if (result != REGROUP_OK)
        printf("%s: %s\n", regroup_result_name(result), regroup_last_error());
    if (result == REGROUP_FAILED && checkpoint && regroup_step(group) > 0)
        save();
    regroup_leave(group);
    return result == REGROUP_OK || result == REGROUP_ENDED ? 0 : 1;
}
