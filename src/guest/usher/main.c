/* The usher's parts. usher.h describes them. */
#include "guest/fs.h"
#include "guest/message.h"
#include "guest/usher/copy.h"
#include "guest/usher/probe.h"
#include "guest/usher/usher.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define GUEST_PATH USHER_GUEST_DIRECTORY "/toolq-guest"

enum {
    CHUNK_BYTES = 64 * 1024,
    CONNECT_PAUSE_MS = 5,
    CONNECT_TRIES = 6000,

    /* Some network plugins cut a pod off only once it runs. */
    CUT_OFF_PAUSE_MS = 250,
    CUT_OFF_TRIES = 40,

    FIRST_PROBE_MS = 1000,
    LAST_PROBE_MS = 30000,
};

/* Abstract, and so private to the pod. It is closed before any tool code runs. */
static const struct sockaddr_un door = {.sun_family = AF_UNIX, .sun_path = "\0toolq-usher"};

static bool hold(void)
{
    sigset_t ending;

    sigemptyset(&ending);
    sigaddset(&ending, SIGTERM);
    sigprocmask(SIG_BLOCK, &ending, NULL);
    while (sigwaitinfo(&ending, NULL) < 0)
        continue;
    return true;
}

static bool take_as(int leader, int number)
{
    poll(&(struct pollfd){leader, POLLIN, 0}, 1, -1);

    int fd = message_take_fd(leader);

    return fd >= 0 && dup2(fd, number) >= 0;
}

/* The guest's standard error is the leader's socket, which thus hears its last words and its end. */
static bool await(char **argv, struct error *err)
{
    int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);

    if (bind(listener, (const struct sockaddr *)&door, sizeof(door)) < 0 || listen(listener, 1) < 0)
        return error_from_errno(err, "cannot listen for the channel");

    int leader = accept4(listener, NULL, NULL, SOCK_CLOEXEC);

    if (leader < 0 || !take_as(leader, STDIN_FILENO) || !take_as(leader, STDOUT_FILENO) ||
        dup2(leader, STDERR_FILENO) < 0)
        return error_from_errno(err, "cannot take the channel");
    argv[0] = GUEST_PATH;
    execv(argv[0], argv);
    return error_from_errno(err, "cannot start the guest");
}

static bool receive_guest(size_t size, struct error *err)
{
    AUTO_CLOSE int file = open(GUEST_PATH, O_WRONLY | O_CREAT | O_EXCL, 0555);
    char chunk[CHUNK_BYTES];

    while (file >= 0 && size > 0) {
        ssize_t count = read(STDIN_FILENO, chunk, MIN(size, sizeof(chunk)));

        if (count <= 0 || !fs_write_all(file, (struct slice){chunk, (size_t)count}))
            break;
        size -= (size_t)count;
    }
    return size == 0 || error_from_errno(err, "cannot receive the guest");
}

static bool wait_until_cut_off(struct error *err)
{
    for (int tries = 0; tries < CUT_OFF_TRIES; tries++) {
        if (probe_is_cut_off(err))
            return true;
        poll(NULL, 0, CUT_OFF_PAUSE_MS);
    }
    return false;
}

static bool hand_over(int guest, struct error *err)
{
    for (int tries = 0; connect(guest, (const struct sockaddr *)&door, sizeof(door)) < 0; tries++) {
        if (tries == CONNECT_TRIES)
            return error_from_errno(err, "cannot reach the pod's other container");
        poll(NULL, 0, CONNECT_PAUSE_MS);
    }
    return (message_send(guest, 0, &(int){STDIN_FILENO}, 1) &&
            message_send(guest, 0, &(int){STDOUT_FILENO}, 1)) ||
           error_from_errno(err, "cannot hand over the channel");
}

/* The exec's streams last as long as this does. */
static bool stand_by(int guest, bool is_offline, struct error *err)
{
    char words[CHUNK_BYTES];

    for (int pause_ms = FIRST_PROBE_MS;; pause_ms = MIN(2 * pause_ms, LAST_PROBE_MS)) {
        if (poll(&(struct pollfd){guest, POLLIN, 0}, 1, is_offline ? pause_ms : -1) == 0) {
            if (!probe_is_cut_off(err))
                return false;
            continue;
        }

        ssize_t count = read(guest, words, sizeof(words));

        if (count <= 0)
            return true;
        fs_write_all(STDERR_FILENO, (struct slice){words, (size_t)count});
    }
}

static bool lead(size_t size, bool is_offline, struct error *err)
{
    int guest = socket(AF_UNIX, SOCK_SEQPACKET, 0);

    if (!receive_guest(size, err) || (is_offline && !wait_until_cut_off(err)) || !hand_over(guest, err))
        return false;
    close(STDIN_FILENO);
    close(STDOUT_FILENO);
    return stand_by(guest, is_offline, err);
}

static bool play(int argc, char **argv, struct error *err)
{
    const char *part = argc > 1 ? argv[1] : "";

    if (strcmp(part, USHER_FURNISH) == 0 && argc == 4)
        return copy_tree(argv[2], argv[3], err);
    if (strcmp(part, USHER_HOLD) == 0)
        return hold();
    if (strcmp(part, USHER_AWAIT) == 0)
        return await(argv + 1, err);
    if (strcmp(part, USHER_LEAD) == 0 && argc >= 3)
        return lead(strtoul(argv[2], NULL, 10), argc > 3, err);
    return error_set(err, ERROR_INVALID, "this program is for toolq's pods");
}

int main(int argc, char **argv)
{
    struct error err;
    bool ok = play(argc, argv, &err);

    if (!ok)
        fprintf(stderr, "%s\n", err.message);

    /* With `hold` gone too the pod is finished, and takes nothing of its node's. */
    if (argc > 2 && strcmp(argv[1], USHER_LEAD) == 0)
        kill(1, SIGTERM);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
