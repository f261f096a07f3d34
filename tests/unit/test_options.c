/* The sizes of the public structs that the library takes. test_codecs.c has a longer one. */
#include <stdlib.h>

#include <regroup/backend.h>

#include "suite.h"

static regroup_group *group;

START_TEST(options_that_are_shorter_than_any_release_are_refused)
{
    regroup_options options = REGROUP_OPTIONS_INIT;
    options.struct_size = offsetof(regroup_options, cancelled);
    ck_assert_int_eq(regroup_join(&options, &group), REGROUP_INVALID);
    assert_contains(regroup_last_error(), "REGROUP_OPTIONS_INIT");
}

START_TEST(options_of_the_first_release_are_taken_but_cannot_have_buddies)
{
    regroup_options options = REGROUP_OPTIONS_INIT;
    options.struct_size = offsetof(regroup_options, buddies);
    options.backend = regroup_backend_tcp();
    options.member = 0;
    options.size = 1;
    options.name = "no name";
    options.buddies = 1; /* which lies beyond such a caller's struct */
    ck_assert_int_eq(regroup_join(&options, &group), REGROUP_INVALID);
    assert_contains(regroup_last_error(), "the group's name");

    setenv("REGROUP_BUDDIES", "true", 1);
    ck_assert_int_eq(regroup_join(&options, &group), REGROUP_INVALID);
    assert_contains(regroup_last_error(), "a regroup.h without buddies");
    unsetenv("REGROUP_BUDDIES");
}

START_TEST(a_backend_may_be_as_short_as_that_of_the_first_release_and_no_shorter)
{
    regroup_backend backend = *regroup_backend_tcp();
    regroup_options options = REGROUP_OPTIONS_INIT;
    options.backend = &backend;
    options.member = 0;
    options.size = 1;
    options.name = "no name"; /* which is refused after the backend, and before any daemon is needed */

    backend.struct_size = offsetof(regroup_backend, can_share_gpu);
    ck_assert_int_eq(regroup_join(&options, &group), REGROUP_INVALID);
    assert_contains(regroup_last_error(), "the group's name");

    backend.struct_size = offsetof(regroup_backend, export_config);
    ck_assert_int_eq(regroup_join(&options, &group), REGROUP_INVALID);
    assert_contains(regroup_last_error(), "lacks its struct_size");
}

RUN_TESTS(NULL, NULL, options_that_are_shorter_than_any_release_are_refused,
          options_of_the_first_release_are_taken_but_cannot_have_buddies,
          a_backend_may_be_as_short_as_that_of_the_first_release_and_no_shorter)
