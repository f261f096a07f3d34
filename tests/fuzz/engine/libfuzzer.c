/* Lets libFuzzer drive the target. */
#include <limits.h>
#include <stdio.h>

#include "tests/fuzz/engine/mutate.h"

static const char *seed_folder;

static void save_seed(const uint8_t *bytes, size_t size)
{
    static int count;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/seed-%d", seed_folder, count++);
    FILE *file = fopen(path, "wb");
    REQUIRE(file && fwrite(bytes, 1, size, file) == size && fclose(file) == 0);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    if ((seed_folder = getenv("FUZZ_SEEDS_TO")))
        target.seed(save_seed);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    target.run(bytes, size);
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t room, unsigned seed)
{
    return target.verbs ? mutate_script(bytes, size, room, &seed) : LLVMFuzzerMutate(bytes, size, room);
}
