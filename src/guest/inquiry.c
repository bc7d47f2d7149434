#include "guest/inquiry.h"

#include "base/clock.h"
#include "guest/spawn.h"

#include <inttypes.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    SIEVE_PAUSE_US = 10 * US_PER_MS /* so that a chatty process does not cause a fork for each line */
};

/* What one look at a process finds. It is shared with the child that applies a filter: the sieve. */
struct findings {
    struct excerpt streams[FRAME_STREAMS];
    struct error failure;
};

struct inquiry {
    uint32_t call;
    struct frame_inquiry asked;
    struct buf filter;
    int64_t end_us; /* of its wait; 0 until RUN */
    bool cancelled;

    /* As of the last look */
    struct frame_process state;
    uint64_t seen_bytes;
    bool has_looked;

    struct findings *findings;
    pid_t sieve;
    bool sieve_has_ended;
    int sieve_status;
    int64_t pause_end_us;
    struct inquiry *next;
};

static void forget(struct inquiry **place)
{
    struct inquiry *inquiry = *place;

    *place = inquiry->next;
    if (inquiry->findings)
        munmap(inquiry->findings, sizeof(*inquiry->findings));
    buf_free(&inquiry->filter);
    free(inquiry);
}

static void begin(struct inquiries *inquiries, struct frame *frame)
{
    struct inquiry *inquiry = mem_alloc(sizeof(*inquiry));

    inquiry->call = frame->call;
    inquiry->next = inquiries->first;
    inquiries->first = inquiry;
    inquiries->background->link->closed |= !frame_take_prefix(frame, &inquiry->asked, sizeof(inquiry->asked));
    buf_append(&inquiry->filter, frame->payload);
    for (size_t i = 0; i < FRAME_STREAMS; i++)
        inquiry->state.places[i].offset = inquiry->asked.offsets[i];
}

bool inquiries_take(struct inquiries *inquiries, struct frame *frame)
{
    struct inquiry *inquiry = inquiries->first;

    if (frame->type == FRAME_INQUIRY) {
        begin(inquiries, frame);
        return true;
    }
    while (inquiry && inquiry->call != frame->call)
        inquiry = inquiry->next;
    if (inquiry && frame->type == FRAME_RUN)
        inquiry->end_us = clock_now_us() + (int64_t)inquiry->asked.wait_us;
    else if (inquiry)
        inquiry->cancelled = true;
    return inquiry;
}

void inquiries_reap(struct inquiries *inquiries, pid_t pid, int status)
{
    for (struct inquiry *inquiry = inquiries->first; inquiry; inquiry = inquiry->next) {
        if (inquiry->sieve != pid)
            continue;
        if (WIFSTOPPED(status)) {
            kill(pid, SIGCONT);
            continue;
        }
        inquiry->sieve = 0;
        inquiry->sieve_has_ended = true;
        inquiry->sieve_status = status;
    }
}

static void note_state(struct inquiry *inquiry, const struct process *process)
{
    inquiry->state.id = process->id;
    inquiry->state.running = process->running;
    inquiry->state.exit = process->exit;
}

static bool find(struct inquiry *inquiry, const struct process *process)
{
    struct findings *findings = inquiry->findings;
    struct reading reading = {.max_bytes = inquiry->asked.max_bytes, .is_final = !process->running};
    bool ok = inquiry->filter.size == 0 ||
              (reading.filter = pattern_new(buf_slice(&inquiry->filter), 0, &findings->failure));

    for (size_t i = 0; ok && i < FRAME_STREAMS; i++)
        ok = backlog_read(&process->streams[i], &reading, &findings->streams[i], &findings->failure);
    pattern_free(reading.filter);
    return ok || error_wrap(&findings->failure, "in `filter`");
}

/* The child reads its own copy of the output, which stands still. */
static bool start_sieve(const struct inquiries *inquiries, struct inquiry *inquiry,
                        const struct process *process, struct error *err)
{
    pid_t pid = oom_fork(inquiries->oom);

    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        _exit(find(inquiry, process) ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    inquiry->sieve = MAX(pid, 0);
    return pid > 0 || spawn_explain_errno(err);
}

static void accept_findings(struct inquiry *inquiry)
{
    for (size_t i = 0; i < FRAME_STREAMS; i++)
        inquiry->state.places[i] = inquiry->findings->streams[i].place;
    inquiry->has_looked = true;
}

static bool hear_sieve(struct inquiry *inquiry, struct error *err)
{
    inquiry->sieve_has_ended = false;
    inquiry->pause_end_us = clock_now_us() + SIEVE_PAUSE_US;
    if (WIFSIGNALED(inquiry->sieve_status))
        return error_set(err, ERROR_KILLED, "the process that applied `filter` was killed by signal %d",
                         WTERMSIG(inquiry->sieve_status));
    if (inquiry->sieve_status != 0) {
        *err = inquiry->findings->failure;
        return false;
    }
    accept_findings(inquiry);
    return true;
}

static bool prepare_findings(struct inquiry *inquiry, const struct process *process, struct error *err)
{
    if (!inquiry->findings) {
        void *shared =
            mmap(NULL, sizeof(struct findings), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

        if (shared == MAP_FAILED)
            return error_from_errno(err, "cannot read the process's output");
        inquiry->findings = shared;
    }
    for (size_t i = 0; i < FRAME_STREAMS; i++) {
        uint64_t end = backlog_end(&process->streams[i]);

        if (inquiry->state.places[i].offset > end)
            return error_set(err, ERROR_BAD_ENVELOPE,
                             "`%s_offset` is past the %" PRIu64 " bytes that the process has written there",
                             i == 0 ? "stdout" : "stderr", end);
        inquiry->findings->streams[i].place = inquiry->state.places[i];
    }
    return true;
}

static uint64_t bytes_written(const struct process *process)
{
    return backlog_end(&process->streams[0]) + backlog_end(&process->streams[1]);
}

static bool look(const struct inquiries *inquiries, struct inquiry *inquiry, const struct process *process,
                 struct error *err)
{
    if (!prepare_findings(inquiry, process, err))
        return false;
    note_state(inquiry, process);
    inquiry->seen_bytes = bytes_written(process);
    if (inquiry->filter.size > 0)
        return start_sieve(inquiries, inquiry, process, err);
    find(inquiry, process);
    accept_findings(inquiry);
    return true;
}

static bool has_news(const struct inquiry *inquiry, const struct process *process)
{
    return !inquiry->has_looked || !process->running || bytes_written(process) > inquiry->seen_bytes;
}

static bool has_answer(const struct inquiry *inquiry)
{
    const struct excerpt *streams = inquiry->findings ? inquiry->findings->streams : NULL;

    if (!inquiry->has_looked || inquiry->sieve)
        return false;
    return !inquiry->state.running || clock_now_us() >= inquiry->end_us ||
           (streams && streams[0].size + streams[1].size > 0);
}

/* Does what can be done now. */
static bool advance(const struct inquiries *inquiries, struct inquiry *inquiry, struct error *err)
{
    if (inquiry->sieve_has_ended && !hear_sieve(inquiry, err))
        return false;
    if (inquiry->end_us == 0 || inquiry->sieve || has_answer(inquiry))
        return true;

    struct process *process = background_find(inquiries->background, inquiry->asked.id, err);

    if (!process)
        return false;
    if (inquiry->asked.kills) {
        process->doomed = true;
        note_state(inquiry, process);
        inquiry->has_looked = !process->running;
        return true;
    }
    if (clock_now_us() < inquiry->pause_end_us)
        return true;
    inquiry->pause_end_us = 0;
    return !has_news(inquiry, process) || look(inquiries, inquiry, process, err);
}

static void put_answer(struct link *link, struct inquiry *inquiry)
{
    const uint64_t offset = 0;

    /* A look that is cut short has found nothing, not even that the output is at its end. */
    inquiry->state.running |= inquiry->sieve != 0;
    for (size_t i = 0; i < FRAME_STREAMS && inquiry->findings && !inquiry->sieve; i++) {
        const struct excerpt *excerpt = &inquiry->findings->streams[i];

        if (excerpt->size > 0)
            frame_put_prefixed(&link->output, FRAME_STDOUT + i, inquiry->call, BYTES_OF(offset),
                               (struct slice){excerpt->bytes, excerpt->size});
    }
    background_put_state(link, inquiry->call, &inquiry->state);
}

/* Returns whether it is over. A CANCEL that finds it waiting only ends the wait. */
static bool tend(const struct inquiries *inquiries, struct inquiry *inquiry)
{
    struct link *link = inquiries->background->link;
    struct frame_exit exit = {0};
    struct error err;

    if (!advance(inquiries, inquiry, &err))
        link_put_fault(link, inquiry->call, &err);
    else if (!inquiry->cancelled && !has_answer(inquiry))
        return false;
    else if (inquiry->has_looked)
        put_answer(link, inquiry);
    else
        exit.flags = EXIT_CANCELLED;
    if (inquiry->sieve)
        kill(inquiry->sieve, SIGKILL);
    link_put_exit(link, inquiry->call, &exit);
    link_put_release(link, inquiry->call, NULL);
    return true;
}

int64_t inquiries_tend(struct inquiries *inquiries)
{
    int64_t next_us = NEVER;

    for (struct inquiry **place = &inquiries->first, *inquiry; (inquiry = *place);) {
        if (tend(inquiries, inquiry)) {
            forget(place);
            continue;
        }
        if (inquiry->has_looked && !inquiry->sieve)
            next_us = MIN(next_us, MIN(inquiry->end_us, inquiry->pause_end_us ?: NEVER));
        place = &inquiry->next;
    }
    return next_us;
}

void inquiries_list_children(const struct inquiries *inquiries, struct buf *pids)
{
    for (const struct inquiry *inquiry = inquiries->first; inquiry; inquiry = inquiry->next)
        buf_append(pids, BYTES_OF(inquiry->sieve));
}

void inquiries_free(struct inquiries *inquiries)
{
    while (inquiries->first)
        forget(&inquiries->first);
}
