/* The members' numbers are found through the descriptor of Member, so that a new one needs no code here. */
#include "daemon/core/compact_view.h"

#include <assert.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/core/base.h"
#include "proto/bounds.h"
#include "proto/envelope.h"

/* The fixed64 fields, which are the random ones, have none. */
static bool has_a_column(const ProtobufCFieldDescriptor *field)
{
    bool is_number = field->type == PROTOBUF_C_TYPE_UINT32 || field->type == PROTOBUF_C_TYPE_UINT64 ||
                     field->type == PROTOBUF_C_TYPE_BOOL;
    return is_number && field->label != PROTOBUF_C_LABEL_REPEATED;
}

_Static_assert(sizeof(protobuf_c_boolean) == sizeof(uint32_t), "a boolean is read and written as a uint32");

static uint64_t read_number(const Rg__Member *member, const ProtobufCFieldDescriptor *field)
{
    const void *at = (const char *)member + field->offset;
    return field->type == PROTOBUF_C_TYPE_UINT64 ? *(const uint64_t *)at : *(const uint32_t *)at;
}

static void write_number(Rg__Member *member, const ProtobufCFieldDescriptor *field, uint64_t number)
{
    void *at = (char *)member + field->offset;
    if (field->type == PROTOBUF_C_TYPE_UINT64)
        *(uint64_t *)at = number;
    else
        *(uint32_t *)at = (uint32_t)number;
}

/* ---- Making a compact view ---- */

static Rg__Column *column_of(const Rg__View *view, const ProtobufCFieldDescriptor *field)
{
    Rg__Column *column = allocate(1, sizeof *column);
    rg__column__init(column);
    column->field = field->id;
    column->differences = allocate(view->n_members, sizeof *column->differences);
    uint64_t before = 0;
    for (size_t rank = 0; rank < view->n_members; rank++) {
        uint64_t number = read_number(view->members[rank], field);
        column->differences[rank] = (int64_t)(number - before);
        before = number;
    }

    size_t count = view->n_members;
    while (count > 1 && column->differences[count - 1] == column->differences[count - 2])
        count--;
    column->n_differences = count;
    return column;
}

static void add_nodes(Rg__CompactView *compact, const Rg__View *view)
{
    compact->nodes = allocate(view->n_members, sizeof(char *));
    compact->run_lengths = allocate(view->n_members, sizeof *compact->run_lengths);
    size_t count = 0;
    for (size_t rank = 0; rank < view->n_members; rank++) {
        const char *node = view->members[rank]->node;
        if (count == 0 || strcmp(node, compact->nodes[count - 1]) != 0)
            compact->nodes[count++] = text_clone(node);
        compact->run_lengths[count - 1]++;
    }
    compact->n_nodes = count;
    compact->n_run_lengths = count;
}

Rg__CompactView *compact_view_of(const Rg__View *view)
{
    assert(!view->is_difference && view->n_members > 0);
    Rg__CompactView *compact = allocate(1, sizeof *compact);
    rg__compact_view__init(compact);
    Rg__View without_members = *view;
    without_members.n_members = 0;
    compact->view = message_clone(&without_members.base);
    add_nodes(compact, view);

    const ProtobufCMessageDescriptor *type = &rg__member__descriptor;
    compact->columns = allocate(type->n_fields, sizeof(Rg__Column *));
    for (size_t i = 0; i < type->n_fields; i++)
        if (has_a_column(&type->fields[i]))
            compact->columns[compact->n_columns++] = column_of(view, &type->fields[i]);
    return compact;
}

/* ---- Expanding one ---- */

/* 0 if the compact view is malformed. */
static size_t count_members(const Rg__CompactView *compact)
{
    if (!compact->view || compact->view->is_difference || compact->n_nodes != compact->n_run_lengths ||
        compact->n_columns > UINT8_MAX)
        return 0;
    uint64_t count = 0;
    for (size_t i = 0; i < compact->n_nodes; i++) {
        if (strlen(compact->nodes[i]) > NAME_BYTES_MAX)
            return 0;
        count += compact->run_lengths[i];
    }
    return count <= MEMBERS_MAX ? count : 0;
}

static bool own_members_fit(const Rg__OwnMembers *own, const Rg__View *view, size_t size)
{
    if (own->group != view->group || own->epoch != view->epoch || own->n_ranks != own->n_members)
        return false;
    for (size_t i = 0; i < own->n_ranks; i++)
        if (own->ranks[i] >= size)
            return false;
    return true;
}

/* A column that only a later daemon knows is passed over, as its field would be. */
static void fill_column(Rg__Member *members, size_t size, const Rg__Column *column)
{
    const ProtobufCFieldDescriptor *field =
        protobuf_c_message_descriptor_get_field(&rg__member__descriptor, column->field);
    if (!field || !has_a_column(field))
        return;
    uint64_t number = 0;
    uint64_t difference = 0;
    for (size_t rank = 0; rank < size; rank++) {
        if (rank < column->n_differences)
            difference = (uint64_t)column->differences[rank];
        number += difference;
        write_number(&members[rank], field, number);
    }
}

Rg__View *compact_view_expand(const Rg__CompactView *compact, const Rg__OwnMembers *own)
{
    size_t size = count_members(compact);
    if (size == 0 || !own_members_fit(own, compact->view, size))
        return NULL;

    Rg__Member *members = allocate(size, sizeof *members);
    Rg__View view = *compact->view;
    view.members = allocate(size, sizeof(Rg__Member *));
    view.n_members = 0;
    for (size_t i = 0; i < compact->n_nodes; i++) {
        for (uint32_t left = compact->run_lengths[i]; left > 0; left--) {
            members[view.n_members] = *MESSAGE(Member, member, .node = compact->nodes[i]);
            view.members[view.n_members] = &members[view.n_members];
            view.n_members++;
        }
    }
    for (size_t i = 0; i < compact->n_columns; i++)
        fill_column(members, size, compact->columns[i]);
    for (size_t i = 0; i < own->n_members; i++)
        view.members[own->ranks[i]] = own->members[i];

    Rg__View *whole = message_clone(&view.base);
    free(view.members);
    free(members);
    return whole;
}
