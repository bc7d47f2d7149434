/* The guest's entry point. binary.h describes its command line. */
#include "guest/binary.h"
#include "guest/chore.h"
#include "guest/fs.h"
#include "guest/keeper.h"
#include "guest/router.h"
#include "guest/wipe.h"

#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    MAX_SLOTS = 1 << 20
};

static bool parse_options(struct guest *guest, int argc, char **argv, struct error *err)
{
    static const struct option options[] = {
        {"work", required_argument, NULL, 'w'},  {"workdir", required_argument, NULL, 'd'},
        {"slots", required_argument, NULL, 's'}, {"temporary", no_argument, NULL, 't'},
        {"clean", no_argument, NULL, 'c'},       {"wipe", required_argument, NULL, 'W'},
        {"keep", required_argument, NULL, 'K'},  {"socket", required_argument, NULL, 'S'},
        {"time-wait", no_argument, NULL, 'T'},   {0},
    };
    int option;

    while ((option = getopt_long(argc, argv, "", options, NULL)) != -1 && option != '?') {
        if (option == 'w')
            guest->work = optarg;
        else if (option == 'd')
            guest->workdir = optarg;
        else if (option == 's')
            guest->slots = (unsigned)MIN(strtoul(optarg, NULL, 10), MAX_SLOTS);
        else if (option == 'S')
            guest->socket = optarg;
        else if (option == 't')
            guest->temporary = true;
        else if (option == 'c')
            guest->clean = true;
        else if (option == 'T')
            guest->minds_time_wait = true;
        else
            strlist_add(option == 'W' ? &guest->wipe : &guest->keep, optarg);
    }
    if (option == '?' || optind < argc || !guest->work || guest->slots == 0)
        return error_set(
            err, ERROR_INVALID,
            "usage: toolq-guest --work DIR [--workdir DIR] [--slots N] [--temporary] [--socket PATH] "
            "[--clean [--wipe DIR]... [--keep DIR]... [--time-wait]]");
    if (guest->clean && (guest->slots > 1 || !guest->is_init))
        return error_set(err, ERROR_INVALID, "`clean` mode needs one slot, and the guest to be PID 1");
    return true;
}

/* Returns a signalfd. No signal has a handler. PID 1 is never sent one that it has not asked for; any other
 * process must block them to be safe, and takes TERM as the word to stop. */
static int watch_signals(bool is_init)
{
    sigset_t watched;
    sigset_t all;

    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    sigfillset(&all);
    sigemptyset(&watched);
    sigaddset(&watched, SIGCHLD);
    if (!is_init)
        sigaddset(&watched, SIGTERM);
    sigprocmask(SIG_SETMASK, is_init ? &watched : &all, NULL);
    return signalfd(-1, &watched, SFD_NONBLOCK | SFD_CLOEXEC);
}

static bool prepare_work(struct guest *guest, struct error *err)
{
    const char *given = guest->work;

    if (!guest->temporary)
        mkdir(given, 0700);

    char *path = realpath(given, NULL);

    if (path && guest->temporary) {
        AUTO_FREE char *parent = path;

        path = mkdtemp(mem_format("%s/toolq-XXXXXX", parent));
    }
    if (!path || access(path, W_OK | X_OK) < 0)
        return error_from_errno(err, "cannot write in %s", given);
    guest->work = path;
    return true;
}

static bool prepare_workdir(struct guest *guest, struct error *err)
{
    if (!guest->workdir)
        return true;

    const char *given = guest->workdir;
    AUTO_FREE char *path = *given == '/' ? mem_strdup(given) : mem_format("%s/%s", guest->work, given);

    return ((mkdir(path, 0755) == 0 || errno == EEXIST) && (guest->workdir = realpath(path, NULL))) ||
           error_from_errno(err, "`workdir` %s is missing, and cannot be made", path);
}

static void choose_home(const struct guest *guest)
{
    const char *home = getenv("HOME");

    if (!home || access(home, W_OK) < 0)
        setenv("HOME", guest->temporary ? guest->work : "/tmp", true);
}

static void prefer_socket(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM, 0);

    snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
    if (connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
        return;
    dup2(fd, STDIN_FILENO);
    dup2(fd, STDOUT_FILENO);
}

static bool serve(const struct guest *guest, int signals, struct error *err)
{
    struct link link = link_open(STDIN_FILENO, STDOUT_FILENO, true);
    struct wiper *wiper = NULL;
    struct server server;

    if (!server_init(&server, guest, err))
        return false;
    if (guest->slots > 1 || !guest->is_init)
        return router_run(guest, &link, signals, &server, err);
    if (guest->clean && !(wiper = wiper_new(guest, err)))
        return false;
    frame_put(&link.output, FRAME_HELLO, 0, SLICE(""));
    keeper_run(guest, 0, &link, signals, &server, wiper);
    return true;
}

static bool run(struct guest *guest, struct error *err)
{
    /* Whatever our parent left open must not reach tool code. */
    if (!fs_close_others(NULL, 0))
        return error_from_errno(err, "cannot read /proc");

    int signals = watch_signals(guest->is_init);

    if (signals < 0)
        return error_from_errno(err, "cannot watch for signals");
    oom_open(&guest->oom, guest->is_init);
    traits_read(0, &guest->traits);
    prctl(PR_SET_NAME, "toolq-guest");

    /* Tool code runs as our user. This keeps it out of our memory and away from the channel. */
    if (prctl(PR_SET_DUMPABLE, 0) < 0)
        return error_from_errno(err, "cannot protect the guest");
    if (!prepare_work(guest, err))
        return false;
    choose_home(guest);
    if (guest->socket)
        prefer_socket(guest->socket);

    bool ok = prepare_workdir(guest, err) && serve(guest, signals, err);

    if (guest->temporary)
        fs_remove(guest->work);
    return ok;
}

int main(int argc, char **argv)
{
    struct guest guest = {.slots = 1, .is_init = getpid() == 1};
    struct error err;
    bool has_chores = argc > 1 && strcmp(argv[1], CHORES) == 0;

    if (has_chores ? chores_run(argv + 2, &err)
                   : parse_options(&guest, argc, argv, &err) && run(&guest, &err))
        return EXIT_SUCCESS;
    fprintf(stderr, "%s\n", err.message);
    return EXIT_FAILURE;
}
