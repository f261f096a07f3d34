/* Finds the user's secret, and derives the job's key from it. Functions that return false
 * have printed why. */
#include "client/cli/run/config/job_key.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/errors.h"
#include "client/cli/input.h"
#include "client/cli/run/config/task_map.h"
#include "proto/key_file.h"

#define ADVICE "; give every node the same --key-file or " JOB_KEY_VARIABLE

/* Closes the descriptor, and leaves an error to the caller. */
static bool write_key(int fd, const uint8_t key[CLUSTER_KEY_BYTES])
{
    char line[CLUSTER_KEY_DIGITS + 1];
    for (size_t i = 0; i < CLUSTER_KEY_BYTES; i++)
        snprintf(line + 2 * i, 3, "%02x", key[i]);
    line[CLUSTER_KEY_DIGITS] = '\n';
    bool written = write(fd, line, sizeof line) == sizeof line && fsync(fd) == 0;
    explicit_bzero(line, sizeof line);
    return close(fd) == 0 && written;
}

/* Nodes race for it, also over NFS. A link appears whole, and never replaces the winner's. */
static bool make_secret(const char *path)
{
    char temporary[PATH_MAX + sizeof ".XXXXXX"];
    snprintf(temporary, sizeof temporary, "%s.XXXXXX", path);
    uint8_t secret[CLUSTER_KEY_BYTES];
    int fd = -1;
    if (getrandom(secret, sizeof secret, 0) == sizeof secret)
        fd = mkostemp(temporary, O_CLOEXEC);
    bool is_written = fd >= 0 && write_key(fd, secret);
    bool exists = is_written && (link(temporary, path) == 0 || errno == EEXIST);
    if (!exists)
        print_error("cannot make the secret %s: %m" ADVICE, path);
    if (fd >= 0)
        unlink(temporary);
    explicit_bzero(secret, sizeof secret);
    return exists;
}

static bool find_home_secret(char path[PATH_MAX])
{
    const char *home = getenv("HOME");
    if (!home || *home != '/' || strlen(home) > PATH_MAX / 2)
        return print_error("HOME names no folder for the job's secret" ADVICE);
    int length = snprintf(path, PATH_MAX, "%s/.regroup", home);
    if (mkdir(path, S_IRWXU) != 0 && errno != EEXIST)
        return print_error("cannot make %s: %m" ADVICE, path);
    snprintf(path + length, PATH_MAX - length, "/key");
    struct stat status;
    if (stat(path, &status) != 0)
        return make_secret(path);
    if (status.st_uid != geteuid())
        return print_error("%s belongs to another user" ADVICE, path);
    return true;
}

static bool read_secret(const char *path, uint8_t secret[CLUSTER_KEY_BYTES])
{
    struct key_file file;
    char error[TEXT_BYTES_MAX];
    bool is_read = key_file_read(path, &file, error);
    memcpy(secret, file.keys[0], CLUSTER_KEY_BYTES);
    explicit_bzero(&file, sizeof file);
    if (!is_read)
        return print_error("%s", error);
    return true;
}

static bool parse_secret(const char *digits, uint8_t secret[CLUSTER_KEY_BYTES])
{
    if (strlen(digits) != CLUSTER_KEY_DIGITS ||
        !OPENSSL_hexstr2buf_ex(secret, CLUSTER_KEY_BYTES, NULL, digits, '\0'))
        return print_error(JOB_KEY_VARIABLE " must be %d random hex digits", CLUSTER_KEY_DIGITS);
    return true;
}

static bool find_secret(const char *given_file, struct run_config *config, uint8_t secret[CLUSTER_KEY_BYTES])
{
    if (given_file) {
        snprintf(config->secret_source, sizeof config->secret_source, "%s", given_file);
        return read_secret(given_file, secret);
    }
    const char *digits = getenv_nonempty(JOB_KEY_VARIABLE);
    if (digits) {
        snprintf(config->secret_source, sizeof config->secret_source, JOB_KEY_VARIABLE);
        return parse_secret(digits, secret);
    }
    return find_home_secret(config->secret_source) && read_secret(config->secret_source, secret);
}

static bool derive(const uint8_t secret[CLUSTER_KEY_BYTES], const char *terms, uint8_t key[CLUSTER_KEY_BYTES])
{
    if (!HMAC(EVP_sha256(), secret, CLUSTER_KEY_BYTES, (const uint8_t *)terms, strlen(terms), key, NULL))
        return print_error("OpenSSL cannot compute the job's key");
    return true;
}

static bool derive_for_job(const struct run_config *config, const uint8_t secret[CLUSTER_KEY_BYTES],
                           uint8_t key[CLUSTER_KEY_BYTES])
{
    const struct task_map *task_map = &config->task_map;
    char terms[TEXT_BYTES_MAX];
    snprintf(terms, sizeof terms, "regroup job key 1 %s %u.%u.%u %x %u %u %u %u %u", config->name,
             task_map->slurm_job, task_map->slurm_step, task_map->slurm_restarts, task_map_digest(task_map),
             config->size, config->min_size, config->max_size, config->unit, config->spares);
    return derive(secret, terms, key);
}

static bool write_key_file(const char *folder, const uint8_t key[CLUSTER_KEY_BYTES])
{
    char path[PATH_MAX + sizeof JOB_KEY_FILE];
    snprintf(path, sizeof path, "%s/" JOB_KEY_FILE, folder);
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (fd < 0 || !write_key(fd, key))
        return print_error("cannot write %s: %m", path);
    return true;
}

bool job_key_write(const char *given_file, struct run_config *config)
{
    uint8_t secret[CLUSTER_KEY_BYTES], key[CLUSTER_KEY_BYTES];
    bool done = find_secret(given_file, config, secret) && derive_for_job(config, secret, key) &&
                write_key_file(config->private_folder, key);
    explicit_bzero(secret, sizeof secret);
    explicit_bzero(key, sizeof key);
    return done;
}

static int open_key_in_memory(const uint8_t key[CLUSTER_KEY_BYTES])
{
    int fd = memfd_create(JOB_KEY_FILE, MFD_CLOEXEC);
    if (fd >= 0 && fchmod(fd, S_IRUSR | S_IWUSR) == 0 && write_key(dup(fd), key))
        return fd;
    print_error("cannot keep the meeting's key in memory: %m");
    if (fd >= 0)
        close(fd);
    return -1;
}

int job_key_open_for_meeting(const char *given_file, struct run_config *config)
{
    uint8_t secret[CLUSTER_KEY_BYTES], key[CLUSTER_KEY_BYTES];
    int fd = -1;
    if (find_secret(given_file, config, secret) && derive(secret, "regroup meeting key 1", key))
        fd = open_key_in_memory(key);
    explicit_bzero(secret, sizeof secret);
    explicit_bzero(key, sizeof key);
    return fd;
}
