/* The problem that all the trainers solve: a linear regression, by gradient descent on made-up samples.
 *
 * It is all integers, so a sum does not depend on how the batch was split among the ranks. A run that loses
 * members therefore ends with exactly the weights of one that does not. */
#ifndef EXAMPLES_MODEL_H
#define EXAMPLES_MODEL_H

#include <inttypes.h>
#include <stdio.h>

#ifdef __CUDACC__
#define ANYWHERE __host__ __device__
#else
#define ANYWHERE
#endif

enum { FEATURES = 32, BATCH = 240, ONE = 1 << 20 /* the weights are fixed-point numbers */ };

/* From -8 to 8, and the same on every rank. */
ANYWHERE static inline int64_t feature(uint64_t sample, int i)
{
    uint64_t mixed = (sample * FEATURES + i + 1) * 0x9e3779b97f4a7c15U;
    mixed = (mixed ^ mixed >> 31) * 0xbf58476d1ce4e5b9U;
    return (int64_t)((mixed >> 32) % 17) - 8;
}

/* The true weights are 0, 1, 2 and so on. Noise keeps them moving, so every step leaves its mark. */
ANYWHERE static inline int64_t prediction_error(const int64_t *weights, uint64_t sample)
{
    int64_t error = feature(~sample, 0) * ONE;
    for (int i = 0; i < FEATURES; i++)
        error += (weights[i] - (int64_t)i * ONE) * feature(sample, i);
    return error;
}

/* Component i of the gradient, summed over some samples of a step's batch. */
ANYWHERE static inline int64_t gradient(const int64_t *weights, int i, uint64_t step, size_t first,
                                        size_t count)
{
    int64_t sum = 0;
    for (uint64_t sample = step * BATCH + first; count > 0; sample++, count--)
        sum += prediction_error(weights, sample) * feature(sample, i);
    return sum;
}

ANYWHERE static inline int64_t updated(int64_t weight, int64_t batch_gradient)
{
    return weight - batch_gradient / (BATCH * 1024);
}

static inline void print_result(int member, uint64_t step, const int64_t *weights)
{
    uint64_t checksum = 0;
    for (int i = 0; i < FEATURES; i++)
        checksum = (checksum ^ (uint64_t)weights[i]) * 0x100000001b3U;
    printf("member %d: step %" PRIu64 ", weights %016" PRIx64 "\n", member, step, checksum);
}

#endif
