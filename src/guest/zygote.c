#include "guest/zygote.h"

#include "base/clock.h"
#include "guest/fs.h"
#include "guest/message.h"

#include <errno.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    FOR_CHILD = 'c',
    FORK_NEXT = 'n'
};

void zygote_init(struct zygote *zygote, int door, pid_t *pid)
{
    *zygote = (struct zygote){.door = door, .pid = pid, .fd = -1};
}

void zygote_nudge(const struct zygote *zygote)
{
    if (*zygote->pid > 0)
        kill(*zygote->pid, SIGCONT);
}

void zygote_drop(struct zygote *zygote)
{
    zygote_nudge(zygote);
    fs_close(&zygote->fd);
    *zygote->pid = 0;
    zygote->only_corpse_is_left = false;
    zygote->state = ZYGOTE_ABSENT;
}

bool zygote_call(struct zygote *zygote, struct error *err)
{
    zygote->fd = server_knock(zygote->door);
    if (zygote->fd < 0)
        return error_from_errno(err, "cannot reach the Python fork server");
    zygote->state = ZYGOTE_CALLED;
    return true;
}

/* Returns false if there is no message now, or will never be. */
static bool receive(struct zygote *zygote, void *message, size_t size)
{
    ssize_t count = recv(zygote->fd, message, size, MSG_DONTWAIT);

    if (count != (ssize_t)size && (count >= 0 || errno != EAGAIN))
        zygote_drop(zygote);
    return count == (ssize_t)size;
}

static void take_report(struct zygote *zygote, const struct zygote_report *report, struct tree *tree)
{
    if (report->kind == REPORT_FORKED) {
        *zygote->pid = (pid_t)report->zygote;
        zygote->child = (pid_t)report->pid;
        zygote->state = ZYGOTE_READY;
        return;
    }
    tree_note_end(tree, (pid_t)report->pid, (int)report->status, (uint64_t)report->cpu_us,
                  (uint64_t)report->peak_memory_bytes);
    zygote->only_corpse_is_left = report->kind == REPORT_KILLED_LAST;
    if (report->kind == REPORT_REAPED_LAST)
        zygote->state = ZYGOTE_EMPTY;
}

void zygote_listen(struct zygote *zygote, struct tree *tree)
{
    struct zygote_report report;

    if (zygote->state == ZYGOTE_CALLED && receive(zygote, &zygote->greeting, sizeof(zygote->greeting)))
        zygote->state = zygote->greeting.forks ? ZYGOTE_FORKING : ZYGOTE_REFUSED;
    while (zygote->state >= ZYGOTE_FORKING && zygote->state != ZYGOTE_EMPTY &&
           receive(zygote, &report, sizeof(report)))
        take_report(zygote, &report, tree);
}

static bool tell(struct zygote *zygote, char byte, const int *fds, size_t count, enum zygote_state next)
{
    zygote->state = next;
    if (!message_send(zygote->fd, byte, fds, count))
        zygote_drop(zygote);
    return zygote->state == next;
}

bool zygote_hand_over(struct zygote *zygote, const struct command *command)
{
    const int fds[] = {command->stdio[0], command->stdio[1], command->stdio[2], command->directory,
                       command->extra_fd};
    struct error err;

    kill(zygote->child, SIGCONT);
    if (zygote->is_steward || traits_verify(zygote->child, &zygote->greeting.traits, &err))
        return tell(zygote, FOR_CHILD, fds, ARRAY_SIZE(fds), ZYGOTE_BUSY);
    zygote_drop(zygote);
    return false;
}

void zygote_dismiss(struct zygote *zygote)
{
    kill(zygote->child, SIGCONT);
    zygote_nudge(zygote);
    tell(zygote, FOR_CHILD, NULL, 0, ZYGOTE_BUSY);
}

void zygote_fork_next(struct zygote *zygote)
{
    if (zygote->state == ZYGOTE_EMPTY)
        tell(zygote, FORK_NEXT, NULL, 0, ZYGOTE_FORKING);
}

void zygote_kill_call(struct zygote *zygote, struct tree *tree)
{
    int64_t end_us = clock_now_us() + TREE_CAREFUL_MS * US_PER_MS;
    int64_t next_round_us = zygote->only_corpse_is_left ? clock_now_us() + TREE_RETRY_MS * US_PER_MS : 0;

    for (int64_t now_us; zygote->state == ZYGOTE_BUSY && (now_us = clock_now_us()) < end_us;) {
        if (now_us >= next_round_us) {
            tree_kill_strays(*zygote->pid, NULL, 0);
            zygote_nudge(zygote);
            next_round_us = now_us + TREE_RETRY_MS * US_PER_MS;
        }
        poll_until(&(struct pollfd){zygote->fd, POLLIN, 0}, 1, next_round_us);
        zygote_listen(zygote, tree);
    }
}
