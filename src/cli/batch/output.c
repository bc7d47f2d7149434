#include "cli/batch/output.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    SHARE_BYTES = 1024 * 1024,
    SHARE_LINES = 16 * 1024,
};

static bool check_target(const struct stat *target, const char *name, int input_fd, bool may_hold_data,
                         struct error *err)
{
    struct stat input;

    if (!S_ISREG(target->st_mode))
        return true;
    if (fstat(input_fd, &input) == 0 && input.st_dev == target->st_dev && input.st_ino == target->st_ino)
        return error_set(err, ERROR_INVALID, "%s is the input too: send the results elsewhere", name);
    return may_hold_data || target->st_size == 0 ||
           error_set(err, ERROR_INVALID, "%s is not empty: add --resume to go on from it, or remove it",
                     name);
}

static bool open_pending(struct output *output, mode_t mode, int input_fd, bool resume, struct error *err)
{
    AUTO_FREE char *real_path = realpath(output->name, NULL);
    AUTO_FREE char *path = mem_format("%s.pending", real_path ? real_path : output->name);
    struct stat status;

    if (flock(output->fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
        return error_set(err, ERROR_INVALID, "another `toolq submit` is writing %s", output->name);
    if (stat(path, &status) == 0 && !check_target(&status, path, input_fd, resume, err))
        return false;
    output->spill = spill_open(path, mode & ACCESSPERMS, err);
    return output->spill;
}

bool output_open(struct output *output, const char *path, int input_fd, bool resume, struct error *err)
{
    int flags = (resume ? O_RDWR : O_WRONLY) | O_CREAT | O_APPEND | O_CLOEXEC;
    struct stat status;

    *output = (struct output){
        .fd = path ? open(path, flags, DEFFILEMODE) : STDOUT_FILENO,
        .name = path ? path : "standard output",
    };
    if (output->fd < 0 || fstat(output->fd, &status) < 0)
        return error_from_errno(err, "cannot open %s", output->name);
    if (!check_target(&status, output->name, input_fd, resume || !path, err))
        return false;
    output->resumable = path && S_ISREG(status.st_mode);
    if (output->resumable)
        return open_pending(output, status.st_mode, input_fd, resume, err);
    if (resume)
        return error_set(err, ERROR_INVALID, "--resume needs the file of results, named with -o");
    output->spill = spill_open(NULL, 0, err);
    return output->spill;
}

static bool gather(struct output *output, enum output_state *state, struct error *err)
{
    struct spill *spill = output->spill;
    struct place place;

    *state = OUTPUT_BUSY;
    for (size_t lines = 0; lines < SHARE_LINES && output->due.size < SHARE_BYTES; lines++, spill->next++) {
        if (!spill_find(spill, spill->next, &place, err))
            return false;
        if (place.line == 0) {
            *state = OUTPUT_IDLE;
            break;
        }
        if (place.size == 0)
            continue;
        if (!spill_read(spill, place, &output->due, err))
            return false;
        buf_append_byte(&output->due, '\n');
    }
    return true;
}

static bool write_due(struct output *output, struct gate *gate, enum output_state *state, struct error *err)
{
    if (!gate_write(gate, output->fd, &output->due))
        return error_from_errno(err, "cannot write %s", output->name);
    if (output->due.size > 0)
        *state = OUTPUT_BLOCKED;
    return true;
}

bool output_advance(struct output *output, struct gate *gate, enum output_state *state, struct error *err)
{
    /* A file has no gate, so its records are written by the time that the spill lets go of them. */
    output->broken = !gather(output, state, err) || !write_due(output, gate, state, err) ||
                     !spill_settle(output->spill, err);
    return !output->broken;
}

static bool save_or_remove_pending(struct output *output, struct error *err)
{
    struct spill *spill = output->spill;

    if (!output->broken && spill_is_empty(spill)) {
        unlink(spill->name);
        return true;
    }
    return spill_flush(spill, err);
}

bool output_close(struct output *output, struct error *err)
{
    bool ok = !output->resumable || !output->spill || save_or_remove_pending(output, err);

    if (output->fd > STDERR_FILENO && close(output->fd) < 0 && ok)
        ok = error_from_errno(err, "cannot write %s", output->name);
    spill_free(output->spill);
    buf_free(&output->due);
    return ok;
}
