#include "guest/files/change.h"

#include "base/clock.h"
#include "guest/fs.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool take_turn(struct change *change, struct task *task, struct error *err)
{
    change->lock = fs_open_directory(AT_FDCWD, task->lock_path);
    if (change->lock >= 0 && flock(change->lock, LOCK_EX | (task->has_process ? 0 : LOCK_NB)) == 0)
        return true;
    if (errno == EWOULDBLOCK && !task_may_linger(task))
        return false;
    return error_from_errno(err, "cannot lock the workspace");
}

bool change_begin(struct change *change, struct task *task, enum workspace_missing missing, struct error *err)
{
    if (!take_turn(change, task, err) ||
        !workspace_find(&task->workspace, task_text(task, FILE_PATH), missing, &change->place, err))
        return false;
    return change->place.status.st_mode == 0 || (change->old = place_open(&change->place, O_RDWR, err)) >= 0;
}

bool change_open_draft(struct change *change, mode_t mode)
{
    const struct place *place = &change->place;
    char name[sizeof(change->draft_name)];
    sigset_t term;

    sigemptyset(&term);
    sigaddset(&term, SIGTERM);
    sigprocmask(SIG_BLOCK, &term, &change->usual_mask);
    snprintf(name, sizeof(name), ".toolq-%x-%" PRIx64, (unsigned)getpid(), (uint64_t)clock_now_us());
    change->draft = openat(place->directory, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (change->draft < 0) {
        sigprocmask(SIG_SETMASK, &change->usual_mask, NULL);
        return false;
    }
    memcpy(change->draft_name, name, sizeof(name));

    /* Only root can give a file away. For anyone else it becomes their own. */
    if (change->old >= 0 && fchown(change->draft, place->status.st_uid, place->status.st_gid) < 0)
        mode &= ~(mode_t)(S_ISUID | S_ISGID);
    return fchmod(change->draft, mode & 07777) == 0;
}

bool change_write(struct change *change, struct slice bytes)
{
    sigset_t pending;

    if (sigpending(&pending) == 0 && sigismember(&pending, SIGTERM)) {
        errno = ECANCELED;
        return false;
    }
    return fs_write_all(change->draft, bytes);
}

/* On ext4, renaming over a file starts writing to the disk, which takes milliseconds. An exchange does not.
 */
static bool put_in_place(const struct place *place, const char *name)
{
    const unsigned exchange = 1 << 1; /* RENAME_EXCHANGE, which musl lacks */

    if (syscall(SYS_renameat2, place->directory, name, place->directory, place->name, exchange) < 0)
        return renameat(place->directory, name, place->directory, place->name) == 0;
    unlinkat(place->directory, name, 0);
    return true;
}

bool change_commit(struct change *change)
{
    int draft = change->draft;

    change->draft = -1;
    if (close(draft) < 0 || !put_in_place(&change->place, change->draft_name))
        return false;

    change->draft_name[0] = '\0';
    sigprocmask(SIG_SETMASK, &change->usual_mask, NULL);
    return true;
}

void change_free(struct change *change)
{
    fs_close(&change->draft);
    if (change->draft_name[0]) {
        unlinkat(change->place.directory, change->draft_name, 0);
        sigprocmask(SIG_SETMASK, &change->usual_mask, NULL);
    }
    fs_close(&change->old);
    fs_close(&change->lock);
    place_free(&change->place);
}
