/* Checks the libraries that a member would load. Nothing here initialises CUDA. */
#include <dlfcn.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/backends/nccl/versions.h"
#include "client/cli/commands/doctor/examination.h"

#define LIBRARY "libregroup.so.0"

static const char *file_of(const void *function)
{
    Dl_info place;
    return dladdr(function, &place) ? place.dli_fname : "an unknown file";
}

/* For a tree that was unpacked where the loader does not look. */
static void *open_installed_library(void)
{
    char self[PATH_MAX] = "", path[2 * PATH_MAX];
    (void)!readlink("/proc/self/exe", self, sizeof self - 1);
    snprintf(path, sizeof path, "%s/" LIBRARY_FOLDER "/" LIBRARY, dirname(self));
    return dlopen(path, RTLD_NOW);
}

void check_library(struct examination *examination)
{
    void *library = dlopen(LIBRARY, RTLD_NOW);
    if (!library)
        library = open_installed_library();
    void *function = library ? dlsym(library, "regroup_version") : NULL;
    if (!function) {
        find_fault(examination, SEVERITY_WARNING, "library",
                   phrase_format("libregroup cannot be loaded: %s", dlerror()),
                   "Unless your programs bring their own, install it or put its folder in LD_LIBRARY_PATH.");
        return;
    }
    const char *version = ((const char *(*)(void))function)();
    struct phrase text = phrase_format("libregroup %s in %s", version, file_of(function));
    if (strcmp(version, REGROUP_VERSION) == 0)
        find_well(examination, "library", text);
    else
        find_fault(examination, SEVERITY_WARNING, "library", text,
                   "It differs from this command: upgrade the older one, or correct LD_LIBRARY_PATH.");
}

static void judge_nccl(struct examination *examination, void *library, int version, const char *file)
{
    int major = version < 10000 ? 1000 : 10000; /* the numbering changed after 2.8 */
    struct phrase name =
        phrase_format("NCCL %d.%d.%d in %s", version / major, version % major / 100, version % 100, file);
    bool grows = version >= NCCL_VERSION_WITH_GROW && dlsym(library, "ncclCommGrow");
    if (version < NCCL_VERSION_MIN)
        find_fault(examination, SEVERITY_ERROR, "nccl",
                   phrase_format("%s is too old to recover with", name.text),
                   "Install 2.27.3 or later. 2.26.2 also works, but cannot shrink.");
    else if (version < NCCL_VERSION_WITH_SHRINK)
        find_fault(examination, SEVERITY_WARNING, "nccl",
                   phrase_format("%s cannot shrink, so every recovery is a full init", name.text),
                   "Install 2.27.3 or later.");
    else if (!dlsym(library, "ncclCommShrink"))
        find_fault(examination, SEVERITY_ERROR, "nccl", phrase_format("%s lacks ncclCommShrink", name.text),
                   "Install a complete NCCL.");
    else
        find_well(
            examination, "nccl",
            phrase_format("%s can shrink%s", name.text, grows ? " and grow" : ", and grows by a full init"));
}

void check_nccl(struct examination *examination)
{
    const char *path = getenv("REGROUP_NCCL_LIBRARY");
    bool named = path && *path;
    void *library = dlopen(named ? path : "libnccl.so.2", RTLD_NOW);
    void *function = library ? dlsym(library, "ncclGetVersion") : NULL;
    if (!function) {
        find_fault(
            examination, named ? SEVERITY_ERROR : SEVERITY_WARNING, "nccl",
            phrase_format("NCCL cannot be loaded: %s", dlerror()),
            named ? "Correct REGROUP_NCCL_LIBRARY."
                  : "Install it, or if your programs bring their own, name that in REGROUP_NCCL_LIBRARY.");
        return;
    }
    int version = 0;
    ((int (*)(int *))function)(&version);
    judge_nccl(examination, library, version, file_of(function));
}
