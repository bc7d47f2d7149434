#include "cli/init.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    KILLED_BY_SIGNAL = 128 /* plus its number, as in a shell */
};

static void reap(pid_t child)
{
    int status;

    for (pid_t ended; (ended = waitpid(-1, &status, WNOHANG)) > 0;)
        if (ended == child)
            _exit(WIFSIGNALED(status) ? KILLED_BY_SIGNAL + WTERMSIG(status) : WEXITSTATUS(status));
}

/* A terminal's signals, which come from the kernel, have reached the child too. A second INT would cut its
 * drain short. */
static _Noreturn void supervise(pid_t child, const sigset_t *signals)
{
    for (;;) {
        siginfo_t info;
        int number = sigwaitinfo(signals, &info);

        if (number == SIGCHLD)
            reap(child);
        else if (number > 0 && info.si_code != SI_KERNEL)
            kill(child, number);
    }
}

bool init_split_off(struct error *err)
{
    sigset_t all, before;

    if (getpid() != 1)
        return true;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);

    pid_t child = fork();

    if (child < 0)
        return error_from_errno(err, "cannot start a process under PID 1");
    if (child > 0)
        supervise(child, &all);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return true;
}
