/* A data-parallel trainer on CPUs that survives the loss of its members.
 *
 *     regroup run -n 4 -- train_tcp [STEPS [MS_PER_STEP]]
 */
#include <stdlib.h>
#include <unistd.h>

#include <regroup/tcp.h>

#include "model.h"

static regroup_group *group;

static void check(regroup_result result)
{
    if (result == REGROUP_DRAINED || result == REGROUP_ENDED) { /* the job does not need this process */
        printf("%s\n", regroup_last_error());
        regroup_leave(group);
        exit(EXIT_SUCCESS);
    }
    if (result != REGROUP_OK) {
        fprintf(stderr, "train_tcp: %s\n", regroup_last_error());
        exit(EXIT_FAILURE);
    }
}

int main(int argc, char **argv)
{
    uint64_t steps = argc > 1 ? strtoull(argv[1], NULL, 10) : 200;
    unsigned ms_per_step = argc > 2 ? strtoul(argv[2], NULL, 10) : 0;
    setvbuf(stdout, NULL, _IOLBF, 0);

    regroup_options options = REGROUP_OPTIONS_INIT; /* the name, size and id come from the launcher */
    options.backend = regroup_backend_tcp();
    check(regroup_join(&options, &group));

    int64_t weights[FEATURES] = {0}, own[FEATURES], sum[FEATURES];
    check(regroup_protect(group, weights, sizeof weights)); /* a newcomer gets these in its first begin */
    int member = -1;
    while (regroup_step(group) < steps) {
        const regroup_view *view;
        check(regroup_begin(group, &view)); /* after a failure, this view has only the survivors */
        member = view->members[view->rank].id;
        if (view->rank == 0 && view->step % 50 == 0)
            printf("step %" PRIu64 " with %d members\n", view->step, view->size);

        size_t first, count;
        regroup_share(view, BATCH, &first, &count); /* the batch stays whole, however many are left */
        for (int i = 0; i < FEATURES; i++)
            own[i] = gradient(weights, i, view->step, first, count);
        usleep(ms_per_step * 1000); /* stands in for a larger model */
        regroup_tcp_allreduce(view, own, sum, FEATURES, REGROUP_I64, REGROUP_SUM);

        /* sum can be trusted only after the commit. Otherwise the step runs again. */
        if (regroup_commit(group, 0) == REGROUP_OK)
            for (int i = 0; i < FEATURES; i++)
                weights[i] = updated(weights[i], sum[i]);
    }
    print_result(member, regroup_step(group), weights);
    check(regroup_leave(group));
    return EXIT_SUCCESS;
}
