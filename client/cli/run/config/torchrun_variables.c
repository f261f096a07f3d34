/* Reads the PET_ variables. */
#include "client/cli/run/config/torchrun_variables.h"

#include <ctype.h>
#include <string.h>

#include "client/cli/errors.h"
#include "client/cli/input.h"
#include "client/cli/output/fixed_text.h"
#include "proto/text.h"

/* torchrun has these too. */
#define SHARED_OPTIONS (OPTION_BIT(NODE_RANK) | OPTION_BIT(MAX_RESTARTS) | OPTION_BIT(LOG_DIR))

static struct fixed_text variable_of(const char *option)
{
    struct fixed_text name = text_format("PET_%s", option + strlen("--"));
    for (char *at = name.text; *at; at++)
        *at = (char)(*at == '-' ? '_' : toupper((unsigned char)*at));
    return name;
}

static bool take_variable(struct cli_arguments *arguments, enum cli_option option)
{
    const struct option_spec *spec = option_spec(option);
    struct fixed_text name = variable_of(spec->name);
    const char *value = getenv_nonempty(name.text);
    if (!value || spec->value) {
        arguments->values[option] = value;
        return true;
    }
    bool is_on;
    if (!boolean_parse(value, &is_on))
        return print_error("%s is '%.200s', and must be 0 or 1", name.text, value);
    arguments->values[option] = is_on ? "" : NULL;
    return true;
}

static bool check_refused_variables(void)
{
    for (const struct refused_option *refused = refused_options; refused->name; refused++) {
        struct fixed_text name = variable_of(refused->name);
        const char *value = getenv_nonempty(name.text);
        if (value && strcmp(value, "0") != 0)
            return print_error("torchrun's %s is not supported: %s", name.text, refused->advice);
    }
    return true;
}

/* What the command line says comes first, also where it says so by another option. */
static uint64_t overridden_options(const char *const *values)
{
    uint64_t bits = 0;
    if (values[OPTION_STANDALONE])
        bits |= OPTION_BIT(NNODES);
    if (values[OPTION_GRACE])
        bits |= OPTION_BIT(SHUTDOWN_TIMEOUT);
    return bits;
}

bool torchrun_take_variables(struct cli_arguments *arguments)
{
    if (arguments->values[OPTION_SIZE] || arguments->values[OPTION_HOSTS])
        return true;
    uint64_t wanted = (TORCHRUN_OPTIONS | SHARED_OPTIONS) & ~overridden_options(arguments->values);
    for (enum cli_option i = 0; i < OPTION_COUNT; i++)
        if (option_is_in(wanted, i) && !arguments->values[i] && !take_variable(arguments, i))
            return false;
    return check_refused_variables();
}
