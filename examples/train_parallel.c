/* A trainer with tensor and data parallelism, a sharded optimizer, and checkpoints. Two members make a unit,
 * in which each holds half of the weights. The units share each batch.
 *
 * Every unit has the same weights, so regroup copies them to a newcomer. The momentum is different: the
 * members at one position each have only a slice of it, of which their buddies keep a copy. When members go
 * or come, the sync callback cuts the slices anew.
 *
 *     regroup run -n 4 --spares 1 -- train_parallel CHECKPOINT [STEPS [MS_PER_STEP]]
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include <regroup/tcp.h>
#include <regroup/transfer.h>

#include "model.h"

enum { UNIT = 2, SHARD = FEATURES / UNIT, CHECKPOINT_STEPS = 50, CHECKPOINT_MS_MAX = 600000 };

struct checkpoint {
    uint64_t step;
    int64_t shards[UNIT][SHARD];
    int64_t momentum[UNIT][SHARD];
};

/* Some indices of a shard. */
struct range {
    size_t first, count;
};

/* This member's slice of the momentum, and the copy that it keeps for another. With one unit, a slice is as
 * long as a shard. */
struct slices {
    int64_t own[SHARD], kept[SHARD];
};

static regroup_group *group;
static int64_t shard[SHARD];
static struct slices momentum;

/* What the latest sync has brought. It takes the place of momentum only once that sync has committed. */
static struct slices arrived;
static uint64_t arrived_epoch;

static void die(const char *what, const char *why)
{
    fprintf(stderr, "train_parallel: %s: %s\n", what, why);
    exit(EXIT_FAILURE);
}

static void check(regroup_result result)
{
    if (result == REGROUP_DRAINED || result == REGROUP_ENDED) { /* the job does not need this process */
        printf("%s\n", regroup_last_error());
        regroup_leave(group);
        exit(EXIT_SUCCESS);
    }
    if (result == REGROUP_EXCLUDED) { /* the others go on, and the leave only frees the library's threads */
        fprintf(stderr, "train_parallel: %s: %s\n", regroup_result_name(result), regroup_last_error());
        regroup_leave(group);
        exit(EXIT_FAILURE);
    }
    if (result != REGROUP_OK)
        die(regroup_result_name(result), regroup_last_error());
}

static struct checkpoint load(const char *path)
{
    struct checkpoint saved = {0};
    int fd = open(path, O_RDONLY);
    if (fd < 0 && errno != ENOENT)
        die(path, strerror(errno));
    if (fd >= 0 && (read(fd, &saved, sizeof saved) != sizeof saved || close(fd) != 0))
        die(path, "not a checkpoint");
    return saved;
}

/* The slice of this rank in a view of this size. */
static struct range slice_of(int rank, int size)
{
    struct range slice;
    regroup_share(&(regroup_view){.rank = rank / UNIT, .size = size / UNIT}, SHARD, &slice.first,
                  &slice.count);
    return slice;
}

/* Starts to send this member's slice to its buddy, and to receive the one that it keeps. The commit waits. */
static void copy_to_buddy(const regroup_view *view, struct slices *slices)
{
    size_t own_bytes = slice_of(view->rank, view->size).count * sizeof(int64_t);
    regroup_transfer_send(view, slices->own, own_bytes, view->buddies[view->rank]);
    for (int rank = 0; rank < view->size; rank++)
        if (view->buddies[rank] == view->rank)
            regroup_transfer_receive(view, slices->kept, slice_of(rank, view->size).count * sizeof(int64_t),
                                     rank);
}

/* Moves the part of a previous rank's slice that the rank target has now. */
static void hand_over(const regroup_view *view, const regroup_sync *sync, int previous, int target)
{
    struct range from = slice_of(previous, sync->previous_size), to = slice_of(target, view->size);
    size_t first = MAX(from.first, to.first), end = MIN(from.first + from.count, to.first + to.count);
    if (first >= end)
        return;
    regroup_holders holders = sync->holders[previous];
    int holder = holders.own >= 0 ? holders.own : holders.buddy;
    const int64_t *in = (holders.own >= 0 ? momentum.own : momentum.kept) + (first - from.first);
    int64_t *out = arrived.own + (first - to.first);
    size_t bytes = (end - first) * sizeof(int64_t);
    if (holder == view->rank && target == view->rank)
        memcpy(out, in, bytes);
    else if (holder == view->rank)
        regroup_transfer_send(view, in, bytes, target);
    else if (target == view->rank)
        regroup_transfer_receive(view, out, bytes, holder);
}

static regroup_result cut_slices(const regroup_view *view, const regroup_sync *sync, void *user)
{
    if (arrived_epoch == sync->previous_epoch) /* it committed, and another change came before any step */
        momentum = arrived;
    arrived_epoch = view->epoch;
    for (int previous = 0; previous < sync->previous_size; previous++)
        for (int target = previous % UNIT; target < view->size; target += UNIT)
            hand_over(view, sync, previous, target);
    regroup_result result = regroup_transfer_wait(view);
    if (result == REGROUP_OK)
        copy_to_buddy(view, &arrived);
    return result;
}

/* Whoever writes a step's draft writes the same bytes, so a member that was excluded meanwhile does no harm.
 */
static void write_part(const char *draft, const regroup_view *view)
{
    check(regroup_busy(group, "checkpoint", CHECKPOINT_MS_MAX)); /* the others' wait is no stall */
    struct range slice = slice_of(view->rank, view->size);
    size_t start = ((size_t)(view->rank % UNIT) * SHARD + slice.first) * sizeof(int64_t);
    ssize_t bytes = (ssize_t)(slice.count * sizeof(int64_t));
    int fd = open(draft, O_WRONLY | O_CREAT, 0666);
    if (fd < 0 || pwrite(fd, &view->step, sizeof view->step, 0) != sizeof view->step ||
        pwrite(fd, shard + slice.first, bytes, (off_t)(offsetof(struct checkpoint, shards) + start)) !=
            bytes ||
        pwrite(fd, momentum.own, bytes, (off_t)(offsetof(struct checkpoint, momentum) + start)) != bytes ||
        fsync(fd) != 0 || close(fd) != 0)
        die(draft, strerror(errno));
}

/* The gradient of this member's shard, over the whole batch. */
static void compute(uint64_t step, const regroup_view *tensor, const regroup_view *data, int64_t *sum)
{
    size_t first, count;
    regroup_share(data, BATCH, &first, &count);
    uint64_t sample = step * BATCH + first;
    int base = tensor->rank * SHARD;

    int64_t errors[BATCH] = {0};
    for (size_t s = 0; s < count; s++) {
        errors[s] = tensor->rank == 0 ? feature(~(sample + s), 0) * ONE : 0;
        for (int i = 0; i < SHARD; i++)
            errors[s] += (shard[i] - (int64_t)(base + i) * ONE) * feature(sample + s, base + i);
    }
    if (regroup_tcp_allreduce(tensor, errors, errors, count, REGROUP_I64, REGROUP_SUM) != REGROUP_OK)
        return; /* the commit will fail */
    for (size_t s = 0; s < count; s++)
        for (int i = 0; i < SHARD; i++)
            sum[i] += errors[s] * feature(sample + s, base + i);
    regroup_tcp_allreduce(data, sum, sum, SHARD, REGROUP_I64, REGROUP_SUM);
}

static void train(const regroup_view *view, const regroup_view *tensor, const regroup_view *data,
                  const char *path)
{
    char draft[PATH_MAX];
    snprintf(draft, sizeof draft, "%s.%" PRIu64, path, view->step);
    bool saves = view->step > 0 && view->step % CHECKPOINT_STEPS == 0;
    if (saves)
        write_part(draft, view);

    int64_t sum[SHARD] = {0};
    compute(view->step, tensor, data, sum);

    struct range slice = slice_of(view->rank, view->size);
    struct slices next = {0};
    int64_t update[SHARD] = {0};
    for (size_t i = 0; i < slice.count; i++) {
        next.own[i] = momentum.own[i] / 2 + sum[slice.first + i];
        update[slice.first + i] = next.own[i];
    }
    copy_to_buddy(view, &next);
    regroup_tcp_allreduce(data, update, update, SHARD, REGROUP_I64, REGROUP_SUM);
    if (regroup_commit(group, 0) != REGROUP_OK)
        return;
    momentum = next;
    for (int i = 0; i < SHARD; i++)
        shard[i] = updated(shard[i], update[i]);

    /* Every writer has voted since it wrote, so only now is the draft known to be whole. */
    if (saves && view->rank == 0) {
        if (rename(draft, path) != 0)
            die(path, strerror(errno));
        printf("saved step %" PRIu64 "\n", view->step);
    }
}

/* Which part is this member's shows only in a view. No copy is needed of what all can read. */
static void start_from(const struct checkpoint *saved, const regroup_view *view)
{
    struct range slice = slice_of(view->rank, view->size);
    memcpy(shard, saved->shards[view->rank % UNIT], sizeof shard);
    memcpy(momentum.own, saved->momentum[view->rank % UNIT] + slice.first, slice.count * sizeof(int64_t));
    if (view->rank == 0)
        printf("starting at step %" PRIu64 "\n", view->step);
}

int main(int argc, char **argv)
{
    if (argc < 2)
        die("usage", "train_parallel CHECKPOINT [STEPS [MS_PER_STEP]]");
    uint64_t steps = argc > 2 ? strtoull(argv[2], NULL, 10) : 200;
    unsigned ms_per_step = argc > 3 ? strtoul(argv[3], NULL, 10) : 0;
    setvbuf(stdout, NULL, _IOLBF, 0);
    struct checkpoint saved = load(argv[1]);

    regroup_options options = REGROUP_OPTIONS_INIT;
    options.backend = regroup_backend_tcp();
    options.unit = UNIT;
    options.buddies = 1;
    options.sync = cut_slices;
    options.start_step = saved.step;
    regroup_subgroup *units, *positions;
    check(regroup_join(&options, &group));
    check(regroup_protect(group, shard, sizeof shard));
    check(regroup_split(group, "tensor", 1, UNIT, &units));
    check(regroup_split(group, "data", UNIT, 0, &positions));

    const regroup_view *view;
    int64_t weights[FEATURES];
    for (bool done = false; !done;) {
        check(regroup_begin(group, &view));
        const regroup_view *tensor = regroup_subgroup_view(units), *data = regroup_subgroup_view(positions);
        if (arrived_epoch) /* the begin has returned, so that sync has committed */
            momentum = arrived;
        arrived_epoch = 0;
        if (view->step == saved.step)
            start_from(&saved, view);
        if (view->step < steps) {
            usleep(ms_per_step * 1000); /* stands in for a larger model */
            train(view, tensor, data, argv[1]);
        } else {
            regroup_tcp_allgather(tensor, shard, weights, SHARD, REGROUP_I64);
            done = regroup_commit(group, REGROUP_COMMIT_NO_ADVANCE) == REGROUP_OK;
        }
    }
    print_result(view->members[view->rank].id, regroup_step(group), weights);
    check(regroup_leave(group));
    return EXIT_SUCCESS;
}
