#include "tests/fuzz/engine/target.h"

#include <stdio.h>
#include <stdlib.h>

const struct verb *target_verb(uint8_t code)
{
    for (const struct verb *verb = target.verbs; verb->weight; verb++)
        if (verb->code == code)
            return verb;
    return NULL;
}

void target_fail(const char *file, int line, const char *property)
{
    fprintf(stderr, "%s:%d: a property is broken: %s\n", file, line, property);
    abort();
}
