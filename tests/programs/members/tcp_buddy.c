/* A member whose state is sharded over the ranks, with buddies. It takes commands on its input, and answers
 * each with a line of JSON. It exits with 3 as soon as a piece of state that it holds is wrong.
 *
 *     run STEP         takes steps, at least one, until so many have committed
 *     extra            commits a round that is no step
 *     shrink RANK...   asks for a shrink
 *     trap             the next sync answers when it starts, and waits for a line
 *     leave
 */
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <regroup/tcp.h>

enum { CELLS = 24, COMMAND_BYTES_MAX = 256, EXIT_WRONG = 3 };

/* One rank's share of the cells. The others are 0. */
struct piece {
    uint64_t cells[CELLS];
};

struct pieces {
    uint64_t epoch; /* of the sync that brought them */
    struct piece own, kept;
};

static regroup_group *group;
static const regroup_view *view; /* of the latest begin */
static struct pieces held, received;
static int sync_count;
static bool is_trapped;

static uint64_t advanced(uint64_t cell, size_t index)
{
    return cell + index + 1;
}

static bool is_in_share(const regroup_view *ranks, int rank, size_t index)
{
    size_t first, count;
    regroup_share(&(regroup_view){.rank = rank, .size = ranks->size}, CELLS, &first, &count);
    return index >= first && index < first + count;
}

static int kept_rank(const regroup_view *ranks)
{
    int rank = 0;
    while (ranks->buddies[rank] != ranks->rank)
        rank++;
    return rank;
}

static void check_piece(const struct piece *piece, int rank)
{
    for (size_t i = 0; i < CELLS; i++) {
        uint64_t expected = is_in_share(view, rank, i) ? view->step * (i + 1) : 0;
        if (piece->cells[i] != expected) {
            fprintf(stderr, "cell %zu of rank %d is wrong at step %" PRIu64 "\n", i, rank, view->step);
            exit(EXIT_WRONG);
        }
    }
}

static void answer(regroup_result result)
{
    printf("{\"result\": \"%s\", \"syncs\": %d", regroup_result_name(result), sync_count);
    if (result != REGROUP_OK) {
        printf(", \"error\": \"%s\"", regroup_last_error());
    } else if (view) {
        printf(", \"id\": %d, \"rank\": %d, \"size\": %d, \"phase\": %" PRIu64 ", \"buddies\": [",
               view->members[view->rank].id, view->rank, view->size, view->phase);
        for (int rank = 0; rank < view->size; rank++)
            printf("%s%d", rank > 0 ? ", " : "", view->buddies[rank]);
        printf("]");
    }
    printf("}\n");
}

static void add_piece(struct piece *sum, const struct piece *piece)
{
    for (size_t i = 0; i < CELLS; i++)
        sum->cells[i] += piece->cells[i];
}

static regroup_result restore_copies(const regroup_view *ranks, const regroup_sync *sync, void *user)
{
    sync_count++;
    if (received.epoch == sync->previous_epoch)
        held = received;
    if (is_trapped) {
        is_trapped = false;
        puts("{\"result\": \"REGROUP_OK\", \"trapped\": true}");
        char line[COMMAND_BYTES_MAX];
        if (!fgets(line, sizeof line, stdin))
            exit(EXIT_FAILURE);
    }

    struct piece whole = {0};
    for (int previous = 0; previous < sync->previous_size; previous++) {
        regroup_holders holders = sync->holders[previous];
        if (holders.own == ranks->rank)
            add_piece(&whole, &held.own);
        else if (holders.own < 0 && holders.buddy == ranks->rank)
            add_piece(&whole, &held.kept);
    }
    regroup_result result = regroup_tcp_allreduce(ranks, &whole, &whole, CELLS, REGROUP_U64, REGROUP_SUM);
    received.epoch = ranks->epoch;
    for (size_t i = 0; i < CELLS; i++) {
        received.own.cells[i] = is_in_share(ranks, ranks->rank, i) ? whole.cells[i] : 0;
        received.kept.cells[i] = is_in_share(ranks, kept_rank(ranks), i) ? whole.cells[i] : 0;
    }
    return result;
}

static regroup_result begin(void)
{
    regroup_result result = regroup_begin(group, &view);
    if (result != REGROUP_OK)
        return result;
    if (received.epoch)
        held = received;
    received.epoch = 0;
    check_piece(&held.own, view->rank);
    check_piece(&held.kept, kept_rank(view));
    return REGROUP_OK;
}

static regroup_result take_step(void)
{
    struct pieces next = {0};
    for (size_t i = 0; i < CELLS; i++)
        if (is_in_share(view, view->rank, i))
            next.own.cells[i] = advanced(held.own.cells[i], i);
    regroup_tcp_sendrecv(view, &next.own, CELLS, view->buddies[view->rank], &next.kept, CELLS,
                         kept_rank(view), REGROUP_U64);
    regroup_result result = regroup_commit(group, 0);
    if (result == REGROUP_OK)
        held = next;
    return result;
}

static regroup_result run_until(uint64_t step)
{
    regroup_result result;
    do {
        result = begin();
        if (result == REGROUP_OK)
            result = take_step();
    } while (result == REGROUP_INTERRUPTED || (result == REGROUP_OK && regroup_step(group) < step));
    return result;
}

static regroup_result shrink(char *words)
{
    int ranks[CELLS];
    int count = 0;
    for (char *word = strtok(words, " \n"); word && count < CELLS; word = strtok(NULL, " \n"))
        ranks[count++] = (int)strtol(word, NULL, 10);
    return regroup_shrink(group, ranks, count, REGROUP_SHRINK_DEFAULT, NULL);
}

static regroup_result obey(char *line)
{
    if (strncmp(line, "run ", strlen("run ")) == 0)
        return run_until(strtoull(line + strlen("run "), NULL, 10));
    if (strncmp(line, "shrink ", strlen("shrink ")) == 0)
        return shrink(line + strlen("shrink "));
    if (strcmp(line, "extra\n") == 0) {
        regroup_result result = begin();
        return result ? result : regroup_commit(group, REGROUP_COMMIT_NO_ADVANCE);
    }
    if (strcmp(line, "trap\n") == 0) {
        is_trapped = true;
        return REGROUP_OK;
    }
    view = NULL;
    regroup_result result = regroup_leave(group);
    group = NULL;
    return result;
}

int main(void)
{
    static uint64_t replicated;
    setvbuf(stdout, NULL, _IOLBF, 0);
    regroup_options options = REGROUP_OPTIONS_INIT;
    options.backend = regroup_backend_tcp();
    options.sync = restore_copies;
    regroup_result result = regroup_join(&options, &group);
    if (result == REGROUP_OK && getenv("BUDDY_PROTECTS"))
        result = regroup_protect(group, &replicated, sizeof replicated);
    answer(result);
    char line[COMMAND_BYTES_MAX];
    while (group && fgets(line, sizeof line, stdin))
        answer(obey(line));
    return EXIT_SUCCESS;
}
