#include "guest/ipc.h"

#include "guest/cgroup.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

/* From the kernel's headers, which musl-gcc does not see. */
enum {
    KEYCTL_JOIN_SESSION_KEYRING = 1,
    KEYCTL_DESCRIBE = 6,
    KEYCTL_CLEAR = 7,
};

/* The three kinds of object are handled alike, through calls that differ only in type. */
union answer {
    struct shm_info shm_totals;
    struct seminfo sem_totals;
    struct msginfo msg_totals;
    struct shmid_ds shm;
    struct semid_ds sem;
    struct msqid_ds msg;
};

static int control_shm(int id, int command, union answer *answer)
{
    return shmctl(id, command, &answer->shm);
}

static int control_sem(int id, int command, union answer *answer)
{
    return semctl(id, 0, command, answer);
}

static int control_msg(int id, int command, union answer *answer)
{
    return msgctl(id, command, &answer->msg);
}

static const struct kind {
    const char *name;
    int (*control)(int id, int command, union answer *answer);
    int get_totals;      /* returns the highest index in use */
    int get_by_index;    /* returns an id, whatever the object's mode */
    size_t count_offset; /* in the totals */
} kinds[] = {
    {"shared memory", control_shm, SHM_INFO, SHM_STAT_ANY, 0},
    {"semaphores", control_sem, SEM_INFO, SEM_STAT_ANY, offsetof(struct seminfo, semusz)},
    {"message queues", control_msg, MSG_INFO, MSG_STAT_ANY, offsetof(struct msginfo, msgpool)},
};

/* Returns -1 if it cannot tell. */
static int count_objects(const struct kind *kind, int *highest)
{
    union answer answer = {0};
    int count;

    *highest = kind->control(0, kind->get_totals, &answer);
    if (*highest < 0)
        return errno == ENOSYS ? 0 : -1;
    memcpy(&count, (char *)&answer + kind->count_offset, sizeof(count));
    return count;
}

static bool remove_kind(const struct kind *kind)
{
    union answer answer;
    int highest;

    if (count_objects(kind, &highest) == 0)
        return true;
    for (int index = 0; index <= highest; index++) {
        int id = kind->control(index, kind->get_by_index, &answer);

        if (id >= 0)
            kind->control(id, IPC_RMID, &answer);
    }
    return count_objects(kind, &highest) == 0;
}

bool ipc_remove_all(struct error *err)
{
    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
        if (!remove_kind(&kinds[i]))
            return error_set(err, ERROR_SANDBOX, "cannot remove a call's System V %s", kinds[i].name);
    return true;
}

static void describe(struct keyring *keyring)
{
    syscall(SYS_keyctl, KEYCTL_DESCRIBE, keyring->id, keyring->description, sizeof(keyring->description) - 1);
}

void keyring_join(struct keyring *keyring)
{
    *keyring = (struct keyring){.id = syscall(SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, NULL)};
    if (keyring->id >= 0)
        describe(keyring);
}

bool keyring_clear(const struct keyring *keyring, struct error *err)
{
    if (keyring->id < 0)
        return true;

    struct keyring now = {.id = keyring->id};

    describe(&now);
    if (strcmp(now.description, keyring->description) != 0 ||
        syscall(SYS_keyctl, KEYCTL_CLEAR, keyring->id) < 0)
        return error_set(err, ERROR_SANDBOX, "a call changed the session keyring");
    return true;
}

int ipc_open_socket_counts(void)
{
    return open("/proc/net/sockstat", O_RDONLY | O_CLOEXEC);
}

bool ipc_verify_no_time_wait(int socket_counts, struct error *err)
{
    return cgroup_read(socket_counts, " tw ") == 0 ||
           error_set(err, ERROR_SANDBOX, "a call left a connection in TIME_WAIT");
}
