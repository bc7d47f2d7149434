/* Ledgers and their commits against a model: a table of which jobs are finished, and a broker that keeps one
 * offset and its metadata. The linker sends the commits here (see local.am). */
#include "queues/kafka/internal.h"
#include "tests/unit/unit.h"

enum {
    SEEDS = 24,
    JOBS = 3000
};

struct model_job {
    int64_t offset;
    bool is_finished;
    bool must_not_repeat; /* a commit that knew it to be finished has been stored */
    struct entry *entry;  /* while the worker holds it */
    unsigned attempts;
};

static struct world {
    unsigned seed, chance;
    struct model_job jobs[JOBS];
    size_t next_job;
    size_t repeats, refusals, overflows, promises;
    unsigned first_attempt;

    struct kafka consumer;
    struct queue_config config;
    struct kafka_queue queue;
    struct partition partition;

    rd_kafka_topic_partition_list_t *sent, *stored;
    bool finished_when_sent[JOBS];
} world;

#define require(condition) ((condition) ? (void)0 : fail_with_seed(#condition))

static void fail_with_seed(const char *condition)
{
    ck_abort_msg("with seed %u, this does not hold: %s", world.seed, condition);
}

static unsigned roll(unsigned sides)
{
    return (unsigned)rand_r(&world.chance) % sides; // NOLINT(cert-msc*)
}

static struct ledger ledger_of(const rd_kafka_topic_partition_list_t *commit)
{
    const rd_kafka_topic_partition_t *item = commit ? commit->elems : NULL;

    return item ? ledger_decode(item->offset, (struct slice){item->metadata, item->metadata_size})
                : ledger_decode(-1, SLICE(""));
}

static void forget(rd_kafka_topic_partition_list_t **commit)
{
    if (*commit)
        rd_kafka_topic_partition_list_destroy(*commit);
    *commit = NULL;
}

__typeof__(rd_kafka_commit_queue) __wrap_rd_kafka_commit_queue;
__typeof__(rd_kafka_event_error) __wrap_rd_kafka_event_error;
__typeof__(rd_kafka_event_topic_partition_list) __wrap_rd_kafka_event_topic_partition_list;

rd_kafka_resp_err_t __wrap_rd_kafka_commit_queue(
    UNUSED rd_kafka_t *rk, const rd_kafka_topic_partition_list_t *offsets, UNUSED rd_kafka_queue_t *inbox,
    UNUSED void (*done)(rd_kafka_t *, rd_kafka_resp_err_t, rd_kafka_topic_partition_list_t *, void *),
    UNUSED void *context)
{
    require(!world.sent && offsets->cnt == 1);
    require(offsets->elems->metadata_size <= LEDGER_MAX_METADATA_BYTES);
    world.sent = rd_kafka_topic_partition_list_copy(offsets);

    struct ledger ledger = ledger_of(offsets);
    bool overflowed = ledger.frontier < world.partition.ledger.frontier;

    /* Only very many jobs whose attempts need a second digit can use up the slack. */
    require(!overflowed || world.first_attempt > 1);
    world.overflows += overflowed;

    /* Whoever reads on from this commit meets every job that is unfinished. */
    for (size_t i = 0; i < JOBS; i++) {
        const struct model_job *job = &world.jobs[i];
        bool is_met = job->offset >= offsets->elems->offset && ledger_read(&ledger, job->offset);

        require(is_met || job->is_finished);
        world.finished_when_sent[i] = job->is_finished && !(overflowed && is_met);
    }
    ledger_free(&ledger);
    return RD_KAFKA_RESP_ERR_NO_ERROR;
}

/* The event that answers a commit is that commit. */
rd_kafka_topic_partition_list_t *__wrap_rd_kafka_event_topic_partition_list(rd_kafka_event_t *event)
{
    return (rd_kafka_topic_partition_list_t *)event;
}

rd_kafka_resp_err_t __wrap_rd_kafka_event_error(UNUSED rd_kafka_event_t *event)
{
    return RD_KAFKA_RESP_ERR_NO_ERROR;
}

static void store_commit(void)
{
    forget(&world.stored);
    world.stored = rd_kafka_topic_partition_list_copy(world.sent);
    for (size_t i = 0; i < JOBS; i++)
        world.jobs[i].must_not_repeat = world.finished_when_sent[i];
}

static void answer_commit(bool succeeds)
{
    if (!world.sent)
        return;
    if (succeeds)
        store_commit();
    else
        world.sent->elems->err = RD_KAFKA_RESP_ERR_REBALANCE_IN_PROGRESS;
    offsets_answered(&world.queue, (rd_kafka_event_t *)world.sent);
    forget(&world.sent);
}

static void on_begun(UNUSED void *context, struct delivery *delivery)
{
    struct model_job *job = delivery->owner;
    struct ledger stored = ledger_of(world.stored);
    const struct entry *entry = stored.entries;

    while (entry && entry->offset != job->offset)
        entry = entry->next;
    require(entry ? entry->attempts == job->attempts : world.overflows > 0 && job->offset >= stored.frontier);
    ledger_free(&stored);
    world.promises++;
}

static void on_released(UNUSED void *context, UNUSED struct delivery *delivery)
{
}

static void read_job(void)
{
    struct model_job *job = &world.jobs[world.next_job];

    if (world.next_job == JOBS)
        return;
    if (!ledger_has_room(&world.partition.ledger, job->offset)) {
        world.refusals++;
        return;
    }
    world.next_job++;
    job->entry = ledger_read(&world.partition.ledger, job->offset);
    require(job->is_finished == !job->entry);
    if (!job->entry)
        return;

    struct hold *hold = hold_new_outgoing(&world.queue, SLICE(""));

    hold->delivery.owner = job;
    job->entry->holder = hold;
    job->attempts = job->entry->attempts = MAX(job->entry->attempts + 1, world.first_attempt);
    offsets_note(&world.queue, &world.partition);
    hold_move(hold, roll(20) == 0 ? HOLD_AWAITING_COMMIT : HOLD_BEGUN);
}

static void finish_job(void)
{
    struct model_job *job = &world.jobs[roll(world.next_job + 1) % JOBS];

    while (!job->entry && job + 1 < world.jobs + world.next_job)
        job++;
    if (!job->entry || ((struct hold *)job->entry->holder)->state != HOLD_BEGUN)
        return;
    hold_release(job->entry->holder);
    ledger_finish(&world.partition.ledger, job->entry);
    offsets_note_finished(&world.queue, &world.partition);
    job->entry = NULL;
    job->is_finished = true;
}

static void stop_worker(void)
{
    for (size_t i = 0; i < JOBS; i++) {
        if (world.jobs[i].entry)
            hold_release(world.jobs[i].entry->holder);
        world.jobs[i].entry = NULL;
    }
    ledger_free(&world.partition.ledger);
    forget(&world.sent);
}

/* A commit that is under way may reach the broker, or not. */
static void crash(void)
{
    if (world.sent && roll(2))
        store_commit();
    stop_worker();
    world.queue.committing = world.partition.in_commit = world.partition.changed = false;
    world.partition.ledger = ledger_of(world.stored);
    for (struct model_job *job = world.jobs; job < world.jobs + JOBS; job++) {
        world.repeats += job->is_finished && !job->must_not_repeat;
        job->is_finished = job->must_not_repeat;
    }
    world.next_job = 0;
    while (world.next_job < JOBS &&
           world.jobs[world.next_job].offset < ledger_lowest(&world.partition.ledger))
        require(world.jobs[world.next_job++].is_finished);
}

static void set_up(unsigned seed, struct loop *loop)
{
    static const struct queue_events events = {.begun = on_begun, .released = on_released};
    static const unsigned widest_gaps[] = {1, 40, 1U << 30};
    static const unsigned first_attempts[] = {1, 40, 1U << 20};

    world = (struct world){.seed = seed, .chance = seed, .first_attempt = first_attempts[seed / 3 % 3]};
    for (size_t i = 1; i < JOBS; i++)
        world.jobs[i].offset = world.jobs[i - 1].offset + 1 + roll(widest_gaps[seed % 3]);
    world.config.requests = "requests";
    world.queue = (struct kafka_queue){
        .queue.events = &events,
        .loop = loop,
        .config = &world.config,
        .consumer = &world.consumer,
        .membership = GROUP_ASSIGNED,
        .commit_delay = timer_new(loop, offsets_hurry, &world.queue),
    };
    HASH_ADD(hh, world.queue.partitions, number, sizeof(world.partition.number), &world.partition);
    crash();
}

/* Stands in for the loop, so a commit is made only if offsets.c has asked for one. */
static void let_time_pass(void)
{
    if (timer_is_set(world.queue.commit_delay)) {
        timer_stop(world.queue.commit_delay);
        offsets_hurry(&world.queue);
    }
    offsets_commit(&world.queue);
}

static void run_with_faults(void)
{
    unsigned reads_in_1000 = 500 + roll(450);

    for (int step = 0; step < 3 * JOBS; step++) {
        (roll(1000) < reads_in_1000 ? read_job : finish_job)();
        if (roll(150) == 0)
            let_time_pass();
        if (roll(100) == 0)
            answer_commit(roll(4) > 0);
        if (roll(3000) == 0)
            crash();
    }
}

static void run_to_the_end(void)
{
    answer_commit(true);
    for (int round = 0; world.next_job < JOBS || world.partition.ledger.count > 0; round++) {
        require(round < 200);
        for (int step = 0; step < JOBS / 4; step++) {
            read_job();
            finish_job();
        }
        let_time_pass();
        answer_commit(roll(4) > 0);
    }
    let_time_pass();
    answer_commit(true);
    require(offsets_are_settled(&world.queue));
    require(world.stored->elems->offset == world.jobs[JOBS - 1].offset + 1);
}

TEST(no_commit_passes_an_unfinished_job)
{
    size_t repeats = 0, refusals = 0, overflows = 0, promises = 0;

    for (unsigned seed = 0; seed < SEEDS; seed++) {
        struct error err;
        struct loop *loop = loop_new(&err);

        set_up(seed, loop);
        run_with_faults();
        run_to_the_end();
        repeats += world.repeats;
        refusals += world.refusals;
        overflows += world.overflows;
        promises += world.promises;
        stop_worker();
        forget(&world.stored);
        HASH_CLEAR(hh, world.queue.partitions);
        timer_free(world.queue.commit_delay);
        loop_cancel(loop, &world.queue.advance);
        loop_free(loop);
    }
    ck_assert_msg(repeats && refusals && overflows && promises, "the seeds miss a hard case");
}
