/* Which nodes go for which broken paths. */
#include "daemon/core/coordinator/planner/path_cover.h"
#include "suite.h"

enum { NODE_COUNT = 8 };

static struct cover_node nodes[NODE_COUNT];

/* As in a group, a later node is worth less. */
static void set_up(void)
{
    for (size_t i = 0; i < NODE_COUNT; i++)
        nodes[i] = (struct cover_node){.worth = NODE_COUNT - i};
}

/* The paths are pairs of digits, as in "01 02". Gives the digits of the nodes that go. */
static const char *cover_of(const char *text)
{
    struct broken_path paths[NODE_COUNT * NODE_COUNT];
    size_t count = 0;
    for (size_t at = 0; at < strlen(text); at += 3)
        paths[count++] = (struct broken_path){{(uint32_t)(text[at] - '0'), (uint32_t)(text[at + 1] - '0')}};
    bool is_going[NODE_COUNT];
    path_cover_choose(nodes, NODE_COUNT, paths, count, is_going);

    static char digits[NODE_COUNT + 1];
    size_t used = 0;
    for (size_t i = 0; i < NODE_COUNT; i++)
        if (is_going[i])
            digits[used++] = (char)('0' + i);
    digits[used] = '\0';
    return digits;
}

START_TEST(the_fewest_nodes_go)
{
    ck_assert_str_eq(cover_of("25"), "5");
    ck_assert_str_eq(cover_of("01 02 03"), "0");
    ck_assert_str_eq(cover_of("01 23"), "13");
    ck_assert_str_eq(cover_of("02 03 04 12 13 14"), "01");
    /* Taking the node with the most paths first would cost four. */
    ck_assert_str_eq(cover_of("01 02 03 14 25 36"), "123");
}

START_TEST(newcomers_go_first_unless_that_mends_nothing)
{
    nodes[1].is_new = true;
    nodes[2].is_new = true;
    ck_assert_str_eq(cover_of("17"), "1");
    ck_assert_str_eq(cover_of("17 27"), "12");
    ck_assert_str_eq(cover_of("17 27 07 37"), "7");
}

RUN_TESTS(set_up, NULL, the_fewest_nodes_go, newcomers_go_first_unless_that_mends_nothing)
