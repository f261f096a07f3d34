/* Collectives between CPUs, for groups that joined with regroup_backend_tcp().
 *
 * Call them inside a step. Each returns once this rank's buffers are free again. A failure sticks to the
 * step and regroup_commit returns it, so the results here are safe to ignore; after one, what the call would
 * have written is undefined. Counts are in elements. A buffer of no elements may be NULL. */
#ifndef REGROUP_TCP_H
#define REGROUP_TCP_H

#include <regroup/regroup.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum regroup_type {
    REGROUP_I8 = 1,
    REGROUP_U8 = 2,
    REGROUP_I32 = 3,
    REGROUP_U32 = 4,
    REGROUP_I64 = 5,
    REGROUP_U64 = 6,
    REGROUP_F32 = 7,
    REGROUP_F64 = 8,
} regroup_type;

/* Integers wrap around, and a NaN on any rank gives a NaN. No value is also a type's, so that swapping the
 * two arguments is an error. */
typedef enum regroup_op {
    REGROUP_SUM = 64,
    REGROUP_PROD = 65,
    REGROUP_MIN = 66,
    REGROUP_MAX = 67,
} regroup_op;

/* Every rank makes the same collective calls in the same order, with the same count, type, op and root.
 * Where they differ the call succeeds on no rank, and a rank that sees it gets REGROUP_INVALID. */

/* Combines the ranks' in, element by element. Every rank's out gets the same bits. in may be out. */
REGROUP_API regroup_result regroup_tcp_allreduce(const regroup_view *view, const void *in, void *out,
                                                 size_t count, regroup_type type, regroup_op op);

/* Copies the buffer of rank root to every other rank's. */
REGROUP_API regroup_result regroup_tcp_broadcast(const regroup_view *view, void *buffer, size_t count,
                                                 regroup_type type, int root);

/* Fills out, of view->size * count elements, with each rank's in, by rank. in may lie inside out. */
REGROUP_API regroup_result regroup_tcp_allgather(const regroup_view *view, const void *in, void *out,
                                                 size_t count, regroup_type type);

/* Returns once every rank has called it. */
REGROUP_API regroup_result regroup_tcp_barrier(const regroup_view *view);

/* Messages from one rank to another arrive in order, independently of collectives. Receive each in the step
 * that sent it, with the same count and type. */

/* May wait for the receiver, once more than the sockets hold is on its way. */
REGROUP_API regroup_result regroup_tcp_send(const regroup_view *view, const void *in, size_t count,
                                            regroup_type type, int to);
REGROUP_API regroup_result regroup_tcp_recv(const regroup_view *view, void *out, size_t count,
                                            regroup_type type, int from);

/* A send and a receive at once, so that an exchange of any size cannot deadlock. in may be out. Here alone a
 * rank may name itself, as both to and from. */
REGROUP_API regroup_result regroup_tcp_sendrecv(const regroup_view *view, const void *in, size_t in_count,
                                                int to, void *out, size_t out_count, int from,
                                                regroup_type type);

#ifdef __cplusplus
}
#endif
#endif
