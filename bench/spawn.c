/* A program with no sandbox: posix_spawn, with its output read from a pipe.
 *
 * Usage: spawn CALLS AT_ONCE PAUSE_MS ROOT OUTPUT PROGRAM [ARGUMENT...]
 * Every run must print OUTPUT. A ROOT other than / is entered once, before the clock starts, and needs
 * privilege. Prints the seconds that the whole run took, then those of each call, one to a line. */

#include <err.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* Shared by the processes, which take calls from it until none is left. */
struct run {
    char **argv;
    const char *output;
    long calls;
    long pause_ms;
    atomic_long next;
    double seconds[];
};

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void call(char **argv, const char *expected)
{
    char *envp[] = {"PATH=/usr/bin:/bin", NULL};
    posix_spawn_file_actions_t actions;
    char output[4096];
    size_t length = 0;
    ssize_t count;
    int ends[2], status;
    pid_t child;

    if (pipe2(ends, O_CLOEXEC) < 0)
        err(1, "pipe");
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    if (posix_spawn(&child, argv[0], &actions, NULL, argv, envp) != 0)
        errx(1, "cannot start %s", argv[0]);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);

    while ((count = read(ends[0], output + length, sizeof output - length)) > 0)
        length += (size_t)count;
    close(ends[0]);
    if (waitpid(child, &status, 0) < 0 || status != 0 || length != strlen(expected) ||
        memcmp(output, expected, length) != 0)
        errx(1, "the command failed");
}

static void take_calls(struct run *run)
{
    for (long index; (index = atomic_fetch_add(&run->next, 1)) < run->calls;) {
        double start = now();

        call(run->argv, run->output);
        run->seconds[index] = now() - start;
        if (run->pause_ms > 0)
            usleep((useconds_t)run->pause_ms * 1000);
    }
}

int main(int argc, char **argv)
{
    long calls = argc > 6 ? strtol(argv[1], NULL, 10) : 0;
    long at_once = argc > 6 ? strtol(argv[2], NULL, 10) : 0;

    if (calls <= 0 || at_once <= 0)
        errx(2, "usage: spawn CALLS AT_ONCE PAUSE_MS ROOT OUTPUT PROGRAM [ARGUMENT...]");
    if (strcmp(argv[4], "/") != 0 && (chroot(argv[4]) < 0 || chdir("/") < 0))
        err(1, "cannot enter %s", argv[4]);

    struct run *run = mmap(NULL, sizeof *run + (size_t)calls * sizeof(double), PROT_READ | PROT_WRITE,
                           MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (run == MAP_FAILED)
        err(1, "mmap");
    run->argv = argv + 6;
    run->output = argv[5];
    run->calls = calls;
    run->pause_ms = strtol(argv[3], NULL, 10);

    double start = now();
    for (long i = 0; i < at_once; i++) {
        pid_t child = fork();

        if (child < 0)
            err(1, "fork");
        if (child == 0) {
            take_calls(run);
            _exit(0);
        }
    }
    for (int status; wait(&status) > 0;)
        if (status != 0)
            return 1;

    printf("%.9f\n", now() - start);
    for (long i = 0; i < calls; i++)
        printf("%.9f\n", run->seconds[i]);
    return 0;
}
