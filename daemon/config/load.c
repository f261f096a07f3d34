/* Puts the settings together from the defaults, the file and the flags, in that order, and checks that they
 * fit each other. */
#include <string.h>
#include <unistd.h>

#include "daemon/config/internal.h"
#include "proto/text.h"

static void set_defaults(struct config *config)
{
    char error[TEXT_BYTES_MAX];
    memset(config, 0, sizeof *config);
    for (const struct config_setting *setting = config_settings; setting->key; setting++)
        if (setting->default_value)
            setting_apply(setting, setting->default_value, RG__DAEMON_SETTING__SOURCE__DEFAULT, config,
                          error);
    char host[NAME_BYTES_MAX + 1] = "";
    bool is_usable = gethostname(host, sizeof host - 1) == 0 && name_is_valid(host);
    snprintf(config->node, sizeof config->node, "%s", is_usable ? host : "localhost");
}

/* Fills in the settings that follow from others. Returns what does not fit, or NULL. */
static const char *derive_and_check(struct config *config)
{
    const struct voter *self = voters_find(&config->voters, config->node);
    if (self && !*config->listen)
        memcpy(config->listen, self->address, sizeof config->listen);
    if (config->voters.count == 0 && *config->listen)
        return "listen is set and voters is not: name the cluster's voters, this one included";
    if (*config->listen && !*config->state_dir)
        return "a voter needs --state-dir or state_dir, on a disk that keeps its contents through a reboot";
    if (config->voters.count > 0 && !*config->key_file)
        return "a daemon with peers needs --key-file or key_file, or any user could pose as one: make a key "
               "with 'regroup keygen', and give it to every node";
    if (config->voters.count == 0 && !*config->state_dir)
        snprintf(config->state_dir, sizeof config->state_dir, "%s.state", config->socket);
    /* A node that is no voter ignores state_dir, so that every node can be given the same settings. */
    if (config->voters.count > 0 && !*config->listen)
        memset(config->state_dir, 0, sizeof config->state_dir);
    return NULL;
}

bool config_load(const struct config_source *source, struct config *config, char error[CONFIG_ERROR_BYTES])
{
    set_defaults(config);
    if (source->file && !config_read_file(source->file, config, error))
        return false;
    for (size_t i = 0; i < source->flag_count; i++) {
        const struct config_setting *setting = setting_find(source->flags[i].key, error);
        if (!setting ||
            !setting_apply(setting, source->flags[i].value, RG__DAEMON_SETTING__SOURCE__FLAG, config, error))
            return false;
    }
    const char *fault = derive_and_check(config);
    if (!fault)
        return true;
    if (source->file)
        snprintf(error, CONFIG_ERROR_BYTES, "%.400s: %s", source->file, fault);
    else
        snprintf(error, CONFIG_ERROR_BYTES, "%s", fault);
    return false;
}

const char *config_voter_address(const struct config *config)
{
    const struct voter *self = voters_find(&config->voters, config->node);
    return self ? self->address : config->listen;
}
