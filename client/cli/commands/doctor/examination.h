/* What regroup doctor has found so far. Each check runs in a process of its own, which shares this memory. */
#ifndef CLIENT_CLI_COMMANDS_DOCTOR_EXAMINATION_H
#define CLIENT_CLI_COMMANDS_DOCTOR_EXAMINATION_H

#include <limits.h>

#include "client/cli/arguments.h"
#include "client/cli/output/phrase.h"

enum severity { SEVERITY_OK, SEVERITY_WARNING, SEVERITY_ERROR };

/* Well above what all checks together can find. */
enum { FINDINGS_MAX = 32 };

struct finding {
    enum severity severity;
    char check[16];
    struct phrase text, advice; /* the advice is empty only if all is well */
};

struct examination {
    const struct arguments *arguments;
    bool welcomed;           /* by a daemon */
    char key_file[PATH_MAX]; /* that daemon's */
    _Atomic size_t count;    /* since a check can be killed while it adds one */
    struct finding findings[FINDINGS_MAX];
};

void find_well(struct examination *examination, const char *check, struct phrase text);
void find_fault(struct examination *examination, enum severity severity, const char *check,
                struct phrase text, const char *advice);

/* In the order in which they run. */
void check_daemon(struct examination *examination);
void check_cluster(struct examination *examination);
void check_key(struct examination *examination);
void check_library(struct examination *examination);
void check_nccl(struct examination *examination);
void check_nccl_environment(struct examination *examination);

#endif
