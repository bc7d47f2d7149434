#include "guest/chore.h"

#include "guest/binary.h"
#include "guest/fs.h"
#include "guest/watch.h"

#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

struct gift {
    uid_t user;
    gid_t group;
    struct strlist mounts; /* these are someone else's */
};

static bool give_entries(const struct gift *gift, int directory, const char *path, struct error *err);

/* A link is given, and never followed. A directory comes after its entries, so one that has been given is
 * complete. */
static bool give(const struct gift *gift, int parent, const char *name, const char *path, struct error *err)
{
    AUTO_CLOSE int directory = fs_open_directory(parent, name);

    return (directory < 0 || give_entries(gift, directory, path, err)) &&
           (fchownat(parent, name, gift->user, gift->group, AT_SYMLINK_NOFOLLOW) == 0 ||
            error_from_errno(err, "%s", path));
}

static bool give_entries(const struct gift *gift, int directory, const char *path, struct error *err)
{
    AUTO_FREE struct listing *entry = mem_alloc(sizeof(*entry));

    for (listing_start(entry, directory); listing_next(entry);) {
        AUTO_FREE char *child = mem_format("%s/%s", path, entry->name);

        if (!strlist_has(&gift->mounts, child) && !give(gift, directory, entry->name, child, err))
            return false;
    }
    return !entry->failed || error_from_errno(err, "%s", path);
}

static bool give_tree(struct gift gift, const char *root, bool unless_given, struct error *err)
{
    AUTO_FREE char *path = realpath(root, NULL);
    AUTO_STRLIST struct strlist writable = {0};
    struct stat status;

    if (!path || stat(path, &status) < 0)
        return error_from_errno(err, "%s", root);
    if (unless_given && status.st_uid == gift.user)
        return true;

    bool ok = watch_list_mounts(&gift.mounts, &writable, err) && give(&gift, AT_FDCWD, path, path, err);

    strlist_free(&gift.mounts);
    return ok;
}

static bool read_id(const char *text, unsigned *id)
{
    char *end;

    *id = (unsigned)strtoul(text, &end, 10);
    return !*end;
}

/* With no group it is the user's own, or root's if the image does not know the user. */
static bool find_receiver(struct gift *gift, char *names, struct error *err)
{
    const char *user = strsep(&names, ":");
    bool is_number = read_id(user, &gift->user);
    const struct passwd *account = is_number ? getpwuid(gift->user) : getpwnam(user);

    if (account) {
        gift->user = account->pw_uid;
        gift->group = account->pw_gid;
    } else if (!is_number) {
        return error_set(err, ERROR_INVALID,
                         "the image has no such user; set `user` to one that it has, or to a number");
    }
    if (!names || !*names || read_id(names, &gift->group))
        return true;

    const struct group *group = getgrnam(names);

    if (!group)
        return error_set(err, ERROR_INVALID,
                         "the image has no such group; name one that it has in `user`, or a number");
    gift->group = group->gr_gid;
    return true;
}

static bool run(struct gift *gift, const char *chore, char *word, struct error *err)
{
    if (strcmp(chore, CHORE_UNLINK) == 0)
        return unlink(word) == 0 || error_from_errno(err, "%s", word);
    if (strcmp(chore, CHORE_USER) == 0)
        return find_receiver(gift, word, err);
    return give_tree(*gift, word, strcmp(chore, CHORE_GIVE_ONCE) == 0, err);
}

bool chores_run(char **words, struct error *err)
{
    struct gift gift = {0};

    for (; words[0] && words[1]; words += 2)
        if (!run(&gift, words[0], words[1], err))
            return false;
    return true;
}
