#include "guest/tree.h"

#include "base/clock.h"
#include "guest/fs.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

static uint64_t microseconds(struct timeval time)
{
    return (uint64_t)(time.tv_sec * US_PER_SECOND + time.tv_usec);
}

void tree_note_end(struct tree *tree, pid_t pid, int status, uint64_t cpu_us, uint64_t peak_memory_bytes)
{
    tree->cpu_us += cpu_us;
    tree->peak_memory_bytes = MAX(tree->peak_memory_bytes, peak_memory_bytes);
    if (pid == tree->main) {
        tree->main = 0;
        tree->status = status;
    }
}

static pid_t server_of(const struct tree *tree)
{
    return tree->server ? *tree->server : 0;
}

/* Returns whether this process still has children. */
static bool reap(struct tree *tree)
{
    struct rusage usage;
    int status;
    pid_t pid;

    while ((pid = wait4(-1, &status, WNOHANG | __WALL, &usage)) > 0) {
        if (tree->server && pid == *tree->server)
            *tree->server = 0;
        else if (!tree->root && (pid != tree->zygote || pid == tree->main))
            tree_note_end(tree, pid, status, microseconds(usage.ru_utime) + microseconds(usage.ru_stime),
                          (uint64_t)usage.ru_maxrss * 1024);
    }
    return pid == 0;
}

void tree_reap(struct tree *tree)
{
    reap(tree);
}

/* Appends a file that /proc has for each of a process's threads. */
static void read_threads(pid_t pid, const char *file, struct buf *out)
{
    char path[64];
    struct listing thread;

    snprintf(path, sizeof(path), "/proc/%d/task", pid);

    AUTO_CLOSE int threads = fs_open_directory(AT_FDCWD, path);

    if (threads < 0)
        return;
    for (listing_start(&thread, threads); listing_next(&thread);) {
        snprintf(path, sizeof(path), "/proc/%d/task/%.16s/%.16s", pid, thread.name, file);
        fs_read_file(path, out);
    }
}

/* Appends the ids of a process's children, as text. */
static void list_children(pid_t pid, struct buf *ids)
{
    read_threads(pid, "children", ids);
}

/* Returns the id at `*offset` and moves past it, or returns 0 at the end. */
static pid_t next_id(struct buf *ids, size_t *offset)
{
    const char *text = buf_text(ids);
    char *end;
    long id = strtol(text + *offset, &end, 10);

    *offset = (size_t)(end - text);
    return (pid_t)id;
}

/* Only reaping takes a child off the list, so none is missed. A server's parent has one thread. */
bool tree_has_living(struct tree *tree)
{
    AUTO_BUF struct buf ids = {0};
    bool has_children = reap(tree);
    size_t at = 0;

    if (!has_children || !server_of(tree) || !fs_read_file("/proc/thread-self/children", &ids))
        return has_children;
    return next_id(&ids, &at) != server_of(tree) || next_id(&ids, &at) > 0;
}

/* Starts a list with the tree's topmost processes. */
static void list_top(const struct tree *tree, struct buf *ids)
{
    AUTO_BUF struct buf children = {0};
    pid_t pid;

    list_children(tree->root ? tree->root : getpid(), &children);
    for (size_t at = 0; (pid = next_id(&children, &at)) > 0;)
        if (pid != server_of(tree) && pid != tree->zygote)
            buf_printf(ids, "%d ", pid);
}

bool tree_is_asleep(const struct tree *tree)
{
    AUTO_BUF struct buf ids = {0};
    AUTO_BUF struct buf stats = {0};
    bool any_sleeps = false;
    pid_t pid;

    list_top(tree, &ids);
    for (size_t at = 0; (pid = next_id(&ids, &at)) > 0; buf_clear(&stats)) {
        read_threads(pid, "stat", &stats);
        if (strstr(buf_text(&stats), ") R ") || strstr(buf_text(&stats), ") D "))
            return false;
        any_sleeps |= !strstr(buf_text(&stats), ") Z ");
        list_children(pid, &ids);
    }
    return any_sleeps;
}

/* Parents come before their children. */
static void list_descendants(const struct tree *tree, struct buf *ids)
{
    pid_t pid;

    list_top(tree, ids);
    for (size_t at = 0; (pid = next_id(ids, &at)) > 0;)
        list_children(pid, ids);
}

/* A process's own time and that of the children it has reaped, which are fields 14 to 17 of its stat. */
static uint64_t cpu_ticks(pid_t pid)
{
    AUTO_BUF struct buf stat = {0};
    char path[64];
    uint64_t ticks = 0;

    snprintf(path, sizeof(path), "/proc/%d/stat", pid);
    fs_read_file(path, &stat);

    const char *at = strrchr(buf_text(&stat), ')');

    for (int field = 3; at && field <= 17 && (at = strchr(at + 1, ' ')); field++)
        ticks += field >= 14 ? strtoull(at, NULL, 10) : 0;
    return ticks;
}

/* Parents are read first, so a child that is reaped meanwhile is missed for now, and never counted twice. */
uint64_t tree_cpu_us(const struct tree *tree)
{
    AUTO_BUF struct buf ids = {0};
    uint64_t ticks = 0;
    pid_t pid;

    list_descendants(tree, &ids);
    for (size_t at = 0; (pid = next_id(&ids, &at)) > 0;)
        ticks += cpu_ticks(pid);

    uint64_t all_us = tree->cpu_us + ticks * US_PER_SECOND / (uint64_t)sysconf(_SC_CLK_TCK);

    return all_us - MIN(all_us, tree->earlier_cpu_us);
}

void tree_restart_cpu_count(struct tree *tree)
{
    tree->earlier_cpu_us += tree_cpu_us(tree);
}

uint64_t tree_peak_memory_bytes(const struct tree *tree)
{
    AUTO_BUF struct buf status = {0};
    char path[64];

    snprintf(path, sizeof(path), "/proc/%d/status", tree->main);
    fs_read_file(path, &status);

    const char *line = strstr(buf_text(&status), "VmHWM:");

    return MAX(tree->peak_memory_bytes, line ? strtoull(line + strlen("VmHWM:"), NULL, 10) * 1024 : 0);
}

void tree_terminate(const struct tree *tree)
{
    AUTO_BUF struct buf ids = {0};
    pid_t pid;

    if (getpid() == 1) { /* the fork server's processes block both */
        kill(-1, SIGTERM);
        kill(-1, SIGCONT);
        return;
    }

    /* List them all first: the children of a process that has ended move to a list already read. */
    list_descendants(tree, &ids);
    for (size_t at = 0; (pid = next_id(&ids, &at)) > 0;) {
        kill(pid, SIGTERM);
        kill(pid, SIGCONT);
    }
}

/* A whole group dies at once, however fast it forks. Calls start sessions of their own, so a group other than
 * ours holds no stranger. */
static void kill_with_group(pid_t pid)
{
    pid_t group = getpgid(pid);

    if (group > 1 && group != getpgrp())
        kill(-group, SIGKILL);
    kill(pid, SIGKILL);
}

static bool is_among(pid_t pid, const pid_t *pids, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (pids[i] == pid)
            return true;
    return false;
}

bool tree_kill_strays(pid_t parent, const pid_t *spared, size_t count)
{
    AUTO_BUF struct buf ids = {0};
    bool found = false;
    pid_t pid;

    list_children(parent, &ids);
    for (size_t at = 0; (pid = next_id(&ids, &at)) > 0;) {
        if (is_among(pid, spared, count))
            continue;
        found = true;
        kill_with_group(pid);
        list_children(pid, &ids);
    }
    return found;
}

static void await_child(void)
{
    sigset_t child;

    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    sigtimedwait(&child, NULL, &(struct timespec){.tv_nsec = TREE_RETRY_MS * 1000000L});
}

bool tree_kill(struct tree *tree, struct error *err)
{
    int64_t start_us = clock_now_us();
    int64_t next_round_us = start_us;

    while (tree_has_living(tree)) {
        int64_t now_us = clock_now_us();

        if (now_us - start_us > TREE_PATIENCE_MS * US_PER_MS)
            return error_set(err, ERROR_SANDBOX, TREE_SURVIVORS);
        if (now_us >= next_round_us) {
            pid_t server = server_of(tree);

            if (getpid() == 1 && (!server || now_us - start_us > TREE_CAREFUL_MS * US_PER_MS))
                kill(-1, SIGKILL);
            else
                tree_kill_strays(getpid(), &server, 1);
            next_round_us = now_us + TREE_RETRY_MS * US_PER_MS;
        }
        await_child();
    }
    return true;
}

/* A zombie whose first thread alone has ended still has others. */
static bool has_ended(pid_t pid)
{
    AUTO_BUF struct buf stats = {0};

    read_threads(pid, "stat", &stats);

    const char *text = buf_text(&stats);

    return stats.size == 0 || (strstr(text, ") Z ") && strchr(text, '\n') == strrchr(text, '\n'));
}

bool tree_kill_all_but_main(const struct tree *tree)
{
    int64_t end_us = clock_now_us() + TREE_CAREFUL_MS * US_PER_MS;

    for (;;) {
        AUTO_BUF struct buf ids = {0};
        bool found = false;
        pid_t pid;

        list_descendants(tree, &ids);
        for (size_t at = 0; (pid = next_id(&ids, &at)) > 0;)
            if (pid != tree->main && !has_ended(pid))
                found |= kill(pid, SIGKILL) == 0;
        if (!found || clock_now_us() >= end_us)
            return !found;
        usleep(US_PER_MS);
    }
}

int signals_watch_children(void)
{
    sigset_t child;

    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    return signalfd(-1, &child, SFD_NONBLOCK | SFD_CLOEXEC);
}

bool signals_take(int fd)
{
    struct signalfd_siginfo signals[4];
    ssize_t size = read(fd, signals, sizeof(signals));

    for (ssize_t i = 0; i < size / (ssize_t)sizeof(signals[0]); i++)
        if (signals[i].ssi_signo == SIGTERM)
            return true;
    return false;
}
