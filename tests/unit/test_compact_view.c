/* A view comes back from its compact form as it was, but for the random ids of other nodes' members. */
#include <stdio.h>
#include <stdlib.h>

#include "daemon/core/base.h"
#include "daemon/core/compact_view.h"
#include "proto/bounds.h"
#include "proto/envelope.h"
#include "proto/view.h"
#include "suite.h"

enum { NODES = 64, PER_NODE = 8, SIZE = NODES * PER_NODE, OWN_RANK = 19 };

static char names[NODES][16];
static Rg__Member members[SIZE], *pointers[SIZE];
static Rg__View view;
static uint32_t own_rank;
static Rg__OwnMembers own;

static void set_up(void)
{
    for (uint32_t rank = 0; rank < SIZE; rank++) {
        char *name = names[rank / PER_NODE];
        snprintf(name, sizeof names[0], "node%04u", rank / PER_NODE);
        members[rank] =
            *MESSAGE(Member, member, .id = rank, .place = rank, .node = name, .step = 1000,
                     .pid = 70000 + 3 * rank + rank % 2, .session_id = ~rank, .gpu_digest = ~rank);
        pointers[rank] = &members[rank];
    }
    view =
        *MESSAGE(View, view, .group = 7, .epoch = 1, .name = "job", .n_members = SIZE, .members = pointers);
    own_rank = OWN_RANK;
    own = *MESSAGE(OwnMembers, own_members, .group = 7, .epoch = 1, .n_ranks = 1, .ranks = &own_rank,
                   .n_members = 1, .members = &pointers[OWN_RANK]);
}

static void assert_view_comes_back(void)
{
    Rg__CompactView *made = compact_view_of(&view);
    Rg__CompactView *received = message_clone(&made->base);
    Rg__View *expanded = compact_view_expand(received, &own);
    for (size_t rank = 0; rank < SIZE; rank++) {
        if (rank == OWN_RANK)
            continue;
        members[rank].session_id = 0;
        members[rank].gpu_digest = 0;
    }
    size_t expected_size, size;
    uint8_t *expected = message_pack(&view.base, &expected_size);
    uint8_t *bytes = message_pack(&expanded->base, &size);
    ck_assert_uint_eq(size, expected_size);
    ck_assert(memcmp(bytes, expected, size) == 0);
    free(bytes);
    free(expected);
    message_free(expanded);
    message_free(received);
    message_free(made);
}

START_TEST(a_first_view_comes_back_from_a_tenth_of_its_bytes)
{
    Rg__CompactView *compact = compact_view_of(&view);
    ck_assert_uint_lt(10 * rg__compact_view__get_packed_size(compact), rg__view__get_packed_size(&view));
    message_free(compact);
    assert_view_comes_back();
}

/* It goes by the descriptor, so it fails for a new field that a compact view does not carry. */
START_TEST(every_field_comes_back_whatever_its_values)
{
    const ProtobufCMessageDescriptor *type = &rg__member__descriptor;
    for (size_t rank = 0; rank < SIZE; rank++) {
        for (const ProtobufCFieldDescriptor *field = type->fields; field < type->fields + type->n_fields;
             field++) {
            void *at = (char *)&members[rank] + field->offset;
            uint64_t bits = (uint64_t)random() << 33 | (uint64_t)random();
            if (strcmp(field->name, "last_copies") == 0) /* no view has them */
                continue;
            if (field->type == PROTOBUF_C_TYPE_STRING)
                *(char **)at = names[bits % 3];
            else if (field->type == PROTOBUF_C_TYPE_BOOL)
                *(protobuf_c_boolean *)at = bits % 2;
            else if (field->type == PROTOBUF_C_TYPE_UINT64 || field->type == PROTOBUF_C_TYPE_FIXED64)
                *(uint64_t *)at = bits;
            else
                *(uint32_t *)at = (uint32_t)bits;
        }
    }
    assert_view_comes_back();
}

START_TEST(parts_that_do_not_fit_make_no_view)
{
    Rg__CompactView *compact = compact_view_of(&view);
    own.epoch = 2;
    ck_assert_ptr_null(compact_view_expand(compact, &own));
    own.epoch = 1;
    own_rank = SIZE;
    ck_assert_ptr_null(compact_view_expand(compact, &own));
    own_rank = OWN_RANK;
    compact->n_run_lengths--;
    ck_assert_ptr_null(compact_view_expand(compact, &own));
    compact->n_run_lengths++;
    compact->run_lengths[0] = MEMBERS_MAX;
    ck_assert_ptr_null(compact_view_expand(compact, &own));
    message_free(compact);
}

/* A member that has become a spare has the id 0 until its next welcome. */
START_TEST(a_session_id_that_was_left_out_matches_nobody)
{
    Rg__CompactView *compact = compact_view_of(&view);
    Rg__View *expanded = compact_view_expand(compact, &own);
    ck_assert_int_eq(view_rank_of_session_id(expanded, members[OWN_RANK].session_id), OWN_RANK);
    ck_assert_int_eq(view_rank_of_session_id(expanded, 0), -1);
    message_free(expanded);
    message_free(compact);
}

RUN_TESTS(set_up, NULL, a_session_id_that_was_left_out_matches_nobody,
          a_first_view_comes_back_from_a_tenth_of_its_bytes, every_field_comes_back_whatever_its_values,
          parts_that_do_not_fit_make_no_view)
