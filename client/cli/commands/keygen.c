/* regroup keygen */
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/command.h"
#include "client/cli/output/json.h"
#include "client/cli/output/phrase.h"
#include "proto/key_file.h"

#define LINE_ENDS "\r\n"

/* The file's next text. */
struct draft {
    size_t key_count, size;
    char text[KEY_FILE_BYTES_MAX + CLUSTER_KEY_DIGITS + 2 * sizeof LINE_ENDS];
};

static void append(struct draft *draft, const char *start, const char *end)
{
    memcpy(draft->text + draft->size, start, end - start);
    draft->size += end - start;
}

static bool draft_added(const char *path, const struct key_file *file, struct draft *draft)
{
    if (file->count == CLUSTER_KEYS_MAX)
        return complain("%s already holds two keys; --retire drops the second", path);
    uint8_t key[CLUSTER_KEY_BYTES];
    if (TEMP_FAILURE_RETRY(getrandom(key, sizeof key, 0)) != sizeof key)
        return complain("the kernel gives no random bytes: %m");
    const char *newline = strstr(file->text, "\r\n") ? "\r\n" : "\n";
    append(draft, file->text, file->text + file->size);
    if (file->size > 0 && file->text[file->size - 1] != '\n')
        append(draft, newline, strchr(newline, '\0'));
    for (size_t i = 0; i < sizeof key; i++)
        draft->size += snprintf(draft->text + draft->size, sizeof "ff", "%02x", key[i]);
    append(draft, newline, strchr(newline, '\0'));
    explicit_bzero(key, sizeof key);
    draft->key_count = file->count + 1;
    return draft->size <= KEY_FILE_BYTES_MAX ||
           complain("%s would be over %d bytes", path, KEY_FILE_BYTES_MAX);
}

/* A key's digits, and the comment on its line. */
struct span {
    const char *start, *end;
};

static struct span span_of(const struct key_file *file, size_t key)
{
    const char *start = file->text + file->offsets[key];
    return (struct span){start, start + strcspn(start, LINE_ENDS)};
}

static bool draft_promoted(const char *path, const struct key_file *file, struct draft *draft)
{
    if (file->count < 2)
        return complain("%s holds only one key; --add makes a second", path);
    struct span first = span_of(file, 0), second = span_of(file, 1);
    append(draft, file->text, first.start);
    append(draft, second.start, second.end);
    append(draft, first.end, second.start);
    append(draft, first.start, first.end);
    append(draft, second.end, file->text + file->size);
    draft->key_count = 2;
    return true;
}

static bool draft_retired(const char *path, const struct key_file *file, struct draft *draft)
{
    if (file->count < 2)
        return complain("%s holds only one key, which must stay", path);
    struct span second = span_of(file, 1);
    append(draft, file->text, second.start);
    append(draft, second.end + strspn(second.end, LINE_ENDS), file->text + file->size);
    draft->key_count = 1;
    return true;
}

/* The first is what happens without an option. */
static const struct action {
    enum option option;
    bool (*make_draft)(const char *path, const struct key_file *file, struct draft *draft);
    const char *done, *next;
} actions[] = {
    {OPTION_COUNT, draft_added, "Wrote a new key to", "Copy it to every node, and name it with --key-file."},
    {OPTION_ADD, draft_added, "Added a second key to",
     "Copy it to every node and reload each daemon. Then use --promote."},
    {OPTION_PROMOTE, draft_promoted, "Swapped the two keys of",
     "Copy it to every node and reload each daemon. Then use --retire."},
    {OPTION_RETIRE, draft_retired, "Dropped the second key of",
     "Copy it to every node and reload each daemon."},
};

/* A file that root changes must stay readable for the daemon's user. */
static bool fill(int fd, const struct draft *draft, const struct stat *old)
{
    errno = ENOSPC; /* what a short write means */
    return write(fd, draft->text, draft->size) == (ssize_t)draft->size &&
           (!old || old->st_uid == geteuid() || fchown(fd, old->st_uid, old->st_gid) == 0) &&
           fchmod(fd, old ? old->st_mode & S_IRWXU : S_IRUSR | S_IWUSR) == 0 && fsync(fd) == 0;
}

/* Some file systems have no hard links, and others no such rename. */
static bool move_unless_taken(const char *from, const char *to)
{
    return renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_NOREPLACE) == 0 ||
           (errno != EEXIST && link(from, to) == 0);
}

/* Replaces the old file, if that is given, and otherwise never anything. */
static bool install(const char *path, const struct draft *draft, const struct stat *old)
{
    char temporary[PATH_MAX + sizeof ".XXXXXX"];
    snprintf(temporary, sizeof temporary, "%s.XXXXXX", path);
    int fd = mkostemp(temporary, O_CLOEXEC);
    if (fd < 0)
        return complain("cannot write %s: %m", path);
    bool moved =
        fill(fd, draft, old) && (old ? rename(temporary, path) == 0 : move_unless_taken(temporary, path));
    if (!moved && errno == EEXIST)
        complain("%s exists, and is left as it is; --add puts a second key in it", path);
    else if (!moved)
        complain("cannot write %s: %m", path);
    close(fd);
    unlink(temporary);
    return moved;
}

static bool rewrite(const char *path, const struct action *action, struct draft *draft)
{
    struct key_file file = {0};
    struct stat old;
    char error[TEXT_BYTES_MAX];
    bool exists = action != actions;
    bool done = (!exists || key_file_read(path, &file, error) || complain("%s", error)) &&
                (!exists || stat(path, &old) == 0 || complain("key file %s: %m", path)) &&
                action->make_draft(path, &file, draft) && install(path, draft, exists ? &old : NULL);
    explicit_bzero(&file, sizeof file);
    explicit_bzero(draft->text, sizeof draft->text);
    return done;
}

/* The lock keeps two commands from undoing each other, where the folder allows one. */
static bool rewrite_in_turn(const char *path, const struct action *action, struct draft *draft)
{
    char scratch[PATH_MAX];
    snprintf(scratch, sizeof scratch, "%s", path);
    int folder = open(dirname(scratch), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return rewrite(path, action, draft);
    bool busy = action != actions && flock(folder, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    bool done = busy ? complain("another program has locked the folder of %s; try again", path)
                     : rewrite(path, action, draft);
    fsync(folder);
    close(folder);
    return done;
}

/* NULL after complaining. */
static const struct action *choose_action(const struct arguments *arguments)
{
    const struct action *chosen = actions;
    for (size_t i = 1; i < sizeof actions / sizeof *actions; i++) {
        if (arguments->values[actions[i].option] && chosen != actions) {
            complain("--add, --promote and --retire exclude each other");
            return NULL;
        }
        if (arguments->values[actions[i].option])
            chosen = &actions[i];
    }
    return chosen;
}

int keygen_command(const struct arguments *arguments)
{
    const char *path = arguments->operands[0];
    if (!path || !*path) {
        complain("keygen needs a file, as in: regroup keygen /etc/regroup/key");
        return CODE_USAGE;
    }
    const struct action *action = choose_action(arguments);
    if (!action)
        return CODE_USAGE;
    char target[PATH_MAX]; /* a symbolic link stays one */
    struct draft draft = {0};
    if (!rewrite_in_turn(action != actions && realpath(path, target) ? target : path, action, &draft))
        return CODE_FAILED;
    if (arguments->values[OPTION_JSON])
        json_print(json_pack("{so si}", "file", json_from_text(path), "keys", (int)draft.key_count));
    else
        printf("%s %s. %s\n", action->done, phrase_format("%s", path).text, action->next);
    return flush_output() ? CODE_OK : CODE_FAILED;
}
