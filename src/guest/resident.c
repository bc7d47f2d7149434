#include "guest/resident.h"

#include "guest/fs.h"
#include "guest/message.h"
#include "guest/server.h"
#include "guest/steward.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

bool resident_init(struct resident *resident)
{
    void *shared =
        mmap(NULL, sizeof(*resident->record), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int door[2];

    if (shared == MAP_FAILED || !message_pair(door))
        return false;
    *resident = (struct resident){.door_outside = door[0], .door_inside = door[1], .record = shared};
    return true;
}

struct pollfd resident_watch(const struct resident *resident)
{
    return (struct pollfd){resident->steward ? -1 : resident->door_inside, POLLIN, 0};
}

bool resident_refuse(int caller, const struct error *reason)
{
    struct greeting greeting = {.failure = *reason};

    return send(caller, &greeting, sizeof(greeting), MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
}

void resident_tell_loss(struct resident *resident, int caller)
{
    struct error err;

    error_set(
        &err, ERROR_KILLED,
        "the interpreter of `persist` has been killed since its last result, perhaps for memory, and its "
        "variables are lost; this code did not run, and the next call starts a new interpreter");
    if (resident_refuse(caller, &err))
        resident->record->history = RESIDENT_LOSS_TOLD;
}

void resident_answer_door(struct server *server)
{
    struct resident *resident = &server->resident;
    AUTO_CLOSE int caller = message_take_fd(resident->door_inside);
    struct error err;

    if (caller < 0)
        return;
    if (resident->record->history == RESIDENT_HAS_RUN) {
        resident_tell_loss(resident, caller);
        return;
    }

    pid_t pid = oom_fork(&server->guest->oom);

    if (pid == 0)
        steward_run(server, caller);
    resident->steward = MAX(pid, 0);
    if (pid < 0) {
        error_from_errno(&err, "cannot start Python");
        resident_refuse(caller, &err);
    }
}

bool resident_reap(struct resident *resident, pid_t pid, int status)
{
    if (pid != resident->steward)
        return false;
    if (WIFSTOPPED(status)) {
        kill(pid, SIGKILL);
        return false;
    }
    resident->steward = resident->record->zygote = 0;
    return status != 0;
}
