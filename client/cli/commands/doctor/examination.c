#include "client/cli/commands/doctor/examination.h"

#include <assert.h>
#include <stdio.h>

void find_fault(struct examination *examination, enum severity severity, const char *check,
                struct phrase text, const char *advice)
{
    assert(examination->count < FINDINGS_MAX);
    struct finding *finding = &examination->findings[examination->count];
    *finding = (struct finding){.severity = severity, .text = text, .advice = phrase_format("%s", advice)};
    snprintf(finding->check, sizeof finding->check, "%s", check);
    examination->count++;
}

void find_well(struct examination *examination, const char *check, struct phrase text)
{
    find_fault(examination, SEVERITY_OK, check, text, "");
}
