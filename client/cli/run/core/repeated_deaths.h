/* Finds a step that kills whoever runs it, as one with a damaged sample does. No I/O.
 *
 * A healthy job can lose many members at one step too, so only some deaths count:
 *
 *   - The member must have begun a round in its last view. That leaves out a replacement that is killed while
 * it starts, and all but the first of members that die together, since the rest never get to the next view.
 *   - Deaths in one view count once.
 *   - A *crash* is the member's own doing: it gave up, hung, exited with an error, or died of a signal such
 * as SIGSEGV. Few of those are enough. A kill may be the kernel's, for want of memory, but is more likely
 *     somebody's accident. So it takes more of them, and those that follow each other closely count once.
 *
 * The counts outlast restarts, and those of a step are dropped only when the group gets past it. */
#ifndef CLIENT_CLI_RUN_CORE_REPEATED_DEATHS_H
#define CLIENT_CLI_RUN_CORE_REPEATED_DEATHS_H

#include <stdbool.h>
#include <stdint.h>

#include "client.pb-c.h"
#include "client/cli/output/fixed_text.h"

enum {
    STEP_CRASHES_MAX = 3,
    STEP_DEATHS_MAX = 8,
    DEATH_SPACING_MS = 1000,
    DEADLY_STEPS_KEPT =
        4, /* a job that has gone back to a checkpoint can die before the step that it died at */
};

struct deadly_step {
    uint64_t step;
    uint32_t deaths;  /* crashes and kills */
    int64_t death_us; /* of the latest that was counted, since 1970 */
    uint32_t crashes;
    uint32_t crash_epochs[STEP_CRASHES_MAX]; /* of each; 0 for one of an earlier start */
    struct fixed_text cause;                 /* of the latest crash, or else of the latest death */
};

struct repeated_deaths {
    struct deadly_step steps[DEADLY_STEPS_KEPT]; /* descending */
    uint32_t count;
    uint32_t changes; /* rises with each death or crash that is counted */
};

/* For each of the group's events. */
void deaths_note_event(struct repeated_deaths *deaths, const Rg__Event *event);

/* Whether the event is a death that counts, and only the member's exit can tell whether it was a crash. */
bool deaths_need_exit(const Rg__Event *event);
bool deaths_exit_is_crash(int wait_status);

/* A member that this epoch excluded has turned out to have crashed. */
void deaths_note_crash(struct repeated_deaths *deaths, uint64_t step, uint32_t epoch, const char *cause);

/* A task has been told to stop, which may explain any number of kills, as when nodes are preempted in turn.
 */
void deaths_forget_kills(struct repeated_deaths *deaths);

/* The next start counts its epochs from 1 again. */
void deaths_note_restart(struct repeated_deaths *deaths);

/* The step that has reached a limit, or NULL. */
const struct deadly_step *deaths_find_fatal(const struct repeated_deaths *deaths);

/* "members have crashed 3 times at step 20; the last time, member 2 was killed by SIGSEGV" */
struct fixed_text deaths_describe(const struct deadly_step *deadly);

/* For an exclusion or a removal: "member 2 was excluded: ...", or the member's own words if it gave up. */
struct fixed_text deaths_describe_exclusion(const Rg__Event *event);

#endif
