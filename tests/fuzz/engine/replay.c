/* Runs the target's seeds, and then the files in the given folders, without libFuzzer. */
#include <glob.h>
#include <limits.h>
#include <stdio.h>

#include "tests/fuzz/engine/script.h"

static size_t runs;

static void run(const uint8_t *bytes, size_t size)
{
    target.run(bytes, size);
    runs++;
}

static void run_file(const char *path)
{
    static uint8_t bytes[SCRIPT_BYTES_MAX + 1];
    fprintf(stderr, "%s\n", path);
    FILE *file = fopen(path, "rb");
    REQUIRE(file);
    size_t size = fread(bytes, 1, sizeof bytes, file);
    REQUIRE(feof(file));
    fclose(file);
    run(bytes, size);
}

static void run_folder(const char *folder)
{
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s/*", folder);
    glob_t found = {0};
    glob(pattern, 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        run_file(found.gl_pathv[i]);
    globfree(&found);
}

int main(int argc, char **argv)
{
    target.seed(run);
    size_t seeds = runs;
    REQUIRE(seeds > 0);
    for (int i = 1; i < argc; i++)
        run_folder(argv[i]);
    printf("%zu seeds and %zu files passed\n", seeds, runs - seeds);
    return 0;
}
