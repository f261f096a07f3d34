/* Usage: chaos_fill_history GROUPS. Founds that many groups of one, each of which adds five events of the
 * kinds that faults cause: it forms, rebuilds, recovers, excludes its member and fails. */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <regroup/regroup.h>

static bool live_and_fail(const char *name)
{
    regroup_options options = REGROUP_OPTIONS_INIT;
    options.backend = regroup_backend_tcp();
    options.name = name;
    options.size = 1;
    options.member = 0;
    regroup_group *group;
    const regroup_view *view;
    bool as_planned = !regroup_join(&options, &group) && !regroup_begin(group, &view) &&
                      !regroup_report_broken(group, "filler") &&
                      regroup_commit(group, 0) == REGROUP_INTERRUPTED && !regroup_begin(group, &view) &&
                      !regroup_give_up(group, "its process is only there to fill the history");
    if (!as_planned)
        fprintf(stderr, "%s: %s\n", name, regroup_last_error());
    regroup_leave(group);
    return as_planned;
}

int main(int argc, char **argv)
{
    for (long left = argc > 1 ? strtol(argv[1], NULL, 10) : 0; left > 0; left--) {
        char name[64];
        snprintf(name, sizeof name, "fill-%d-%ld", getpid(), left);
        if (!live_and_fail(name))
            return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
