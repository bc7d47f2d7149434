#include "guest/spawn.h"

#include "base/slice.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    CHILD_STACK_BYTES = 32 * 1024,
    EXTRA_FD = 3,
    STATUS_NOT_EXECUTABLE = 126,
    STATUS_NOT_FOUND = 127,
};

/* The child runs in its parent's memory, which waits meanwhile, and reports through this. */
struct launch {
    const struct command *command;
    enum {
        STEP_PREPARE,
        STEP_ENTER_CWD,
        STEP_EXECUTE
    } step;
    int error;
};

static void become_tool_code(const struct command *command)
{
    sigset_t none;

    if (command->yields_cpu) /* musl's wrapper is a stub */
        syscall(SYS_sched_setscheduler, 0, SCHED_IDLE, &(struct sched_param){0});
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

static void execute(struct launch *launch)
{
    const struct command *command = launch->command;

    if (setsid() < 0 || fchdir(command->directory) < 0)
        return;
    for (int fd = 0; fd < 3; fd++)
        if (dup2(command->stdio[fd], fd) < 0)
            return;
    if (command->extra_fd && (dup2(command->extra_fd, EXTRA_FD) < 0 || fcntl(EXTRA_FD, F_SETFD, 0) < 0))
        return;
    launch->step = STEP_ENTER_CWD;
    if (command->cwd && chdir(command->cwd) < 0)
        return;
    launch->step = STEP_EXECUTE;
    become_tool_code(command);
    execvp(command->argv[0], command->argv);
}

static int child_main(void *argument)
{
    struct launch *launch = argument;

    execute(launch);
    launch->error = errno;
    _exit(errno == ENOENT || errno == ENOTDIR ? STATUS_NOT_FOUND : STATUS_NOT_EXECUTABLE);
}

bool spawn_explain_errno(struct error *err)
{
    if (errno != EAGAIN)
        return error_from_errno(err, "cannot start a process");
    return error_set(err, ERROR_SYSTEM,
                     "cannot start a process, for the sandbox has as many as it may: end some, or raise the "
                     "rule's `pids_limit`");
}

static bool explain_failure(const struct launch *launch, struct error *err)
{
    const struct command *command = launch->command;

    errno = launch->error;
    if (launch->step == STEP_PREPARE)
        return spawn_explain_errno(err);
    if (launch->step == STEP_ENTER_CWD)
        return error_set(err, ERROR_BAD_ENVELOPE, "cannot enter `cwd` %.120s: %s", command->cwd,
                         strerror(errno));
    if (errno == E2BIG)
        return error_set(err, ERROR_TOO_LARGE, SPAWN_TOO_LARGE);

    const char *reason = errno == ENOENT ? "command not found" : strerror(errno);

    if (errno == ENOENT && command->is_shell)
        return error_set(err, ERROR_BAD_ENVELOPE,
                         "`command` is a string, and the sandbox has no %.120s to run it: give `command` as "
                         "an array, or set the rule's `shell`",
                         command->argv[0]);
    if (command->must_run)
        return error_set(err, ERROR_EXIT, "cannot run %.120s: %s", command->argv[0], reason);
    dprintf(command->stdio[STDERR_FILENO], "toolq: %.120s: %s\n", command->argv[0], reason);
    return true;
}

bool spawn(const struct command *command, pid_t *pid, struct error *err)
{
    _Alignas(16) char stack[CHILD_STACK_BYTES];
    struct launch launch = {command, STEP_PREPARE, 0};
    char **own_environment = environ;

    if (command->oom)
        oom_expose(command->oom);
    environ = command->envp;

    pid_t child = clone(child_main, stack + sizeof(stack), CLONE_VM | CLONE_VFORK | SIGCHLD, &launch);

    if (child < 0)
        launch.error = errno;
    environ = own_environment;
    if (command->oom)
        oom_shelter(command->oom);
    if (launch.error && !explain_failure(&launch, err))
        return false;
    *pid = child;
    return true;
}

bool spawn_copy(const struct command *command, pid_t *pid, struct error *err)
{
    if (command->oom)
        oom_expose(command->oom);

    pid_t child = fork();

    if (child < 0)
        spawn_explain_errno(err);
    if (child == 0)
        become_tool_code(command);
    else if (command->oom)
        oom_shelter(command->oom);
    *pid = MAX(child, 0);
    return child >= 0;
}
