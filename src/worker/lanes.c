/* Which job goes next. Each rule has a lane, so that a full or broken one holds up only its own jobs. */
#include "worker/worker_private.h"

#include "base/clock.h"

enum {
    /* The tickets that a stalled lane keeps: enough to take up any sandbox that comes. */
    STALLED_TICKETS = 8,

    /* Jobs that wait aside are kept from other workers. So after a while they are handed back, and then the
     * others have some seconds to take them before this worker does again. */
    ASIDE_US = 1000 * US_PER_MS,
    SHARING_US = 5000 * US_PER_MS,

    /* A job no larger than this costs little to hold, and gives up its place as soon as it has a result. */
    SMALL_JOB_BYTES = 64 * 1024,
};

struct lane *lanes_find(const struct worker *worker, const struct rule *rule)
{
    struct lane *lanes = rule->is_executor ? worker->executor_lanes : worker->rule_lanes;
    struct lane *lane;

    HASH_FIND_STR(lanes, rule->key, lane);
    return lane;
}

void lanes_adopt(struct worker *worker, const struct policy *policy)
{
    for (size_t i = 0; i < policy_rule_count(policy); i++) {
        const struct rule *rule = policy_rule(policy, i);
        struct lane **lanes = rule->is_executor ? &worker->executor_lanes : &worker->rule_lanes;
        struct lane *lane = lanes_find(worker, rule);

        if (!lane) {
            lane = mem_alloc(sizeof(*lane));
            lane->key = mem_strdup(rule->key);
            HASH_ADD_KEYPTR(hh, *lanes, lane->key, strlen(lane->key), lane);
        }
        lane->concurrency = rule->concurrency;
    }
}

static void free_table(struct lane *table)
{
    struct lane *lane = table;

    HASH_CLEAR(hh, table);
    for (struct lane *next; lane; lane = next) {
        next = lane->hh.next;
        free(lane->key);
        free(lane);
    }
}

void lanes_free(struct worker *worker)
{
    free_table(worker->rule_lanes);
    free_table(worker->executor_lanes);
}

static bool is_waiting(enum job_state state)
{
    return state != JOB_TAKEN && state <= JOB_TICKETED;
}

static void leave(struct job *job)
{
    struct lane *lane = job->lane;

    if (job->state == JOB_TAKEN)
        return;
    job->worker->count[job->state]--;
    job->source->leaving -= job->is_leaving;
    job->is_leaving = false;
    if (is_waiting(job->state))
        job->worker->waiting_bytes -= job->delivery->envelope.size;
    if (!lane)
        return;
    lane->count[job->state]--;
    if (job->state == JOB_TICKETED)
        DL_DELETE(lane->ticketed, job);
    if (job->state == JOB_LINED_UP) {
        DL_DELETE(lane->lined_up, job);
        lane->lined_up_bytes -= job->delivery->envelope.size;
    }
}

/* A job that has had its turn before goes to the front. */
static void join(struct job *job, bool at_front)
{
    struct lane *lane = job->lane;

    if (job->state == JOB_TAKEN)
        return;
    job->worker->count[job->state]++;
    job->is_leaving =
        job->state == JOB_DELIVERING && job->delivery->envelope.size + job->result_bytes <= SMALL_JOB_BYTES;
    job->source->leaving += job->is_leaving;
    if (is_waiting(job->state))
        job->worker->waiting_bytes += job->delivery->envelope.size;
    if (!lane)
        return;
    lane->count[job->state]++;
    if (job->state == JOB_TICKETED)
        DL_APPEND(lane->ticketed, job);
    if (job->state != JOB_LINED_UP)
        return;
    if (at_front)
        DL_PREPEND(lane->lined_up, job);
    else
        DL_APPEND(lane->lined_up, job);
    lane->lined_up_bytes += job->delivery->envelope.size;
}

void lanes_move(struct job *job, enum job_state state)
{
    struct worker *worker = job->worker;
    struct lane *lane = job->lane;
    bool returning = job->state != JOB_TAKEN;

    leave(job);
    job->state = state;
    join(job, returning);
    worker_changed(worker);
    if (!lane)
        return;

    bool active = lane->lined_up || lane->ticketed;

    if (active && !lane->prev)
        DL_APPEND(worker->active_lanes, lane);
    if (!active && lane->prev) {
        DL_DELETE(worker->active_lanes, lane);
        lane->prev = lane->next = NULL;
        lane->stalled = false;
    }
}

static size_t ticket_limit(const struct worker *worker, const struct lane *lane)
{
    return lane->stalled ? MIN(STALLED_TICKETS, MAX((size_t)worker->config->concurrency / 4, 1)) : SIZE_MAX;
}

static bool is_blocked(const struct worker *worker, const struct lane *lane)
{
    return lane->count[JOB_TICKETED] >= ticket_limit(worker, lane) ||
           (lane->concurrency > 0 && count_admitted(lane->count) >= (size_t)lane->concurrency);
}

void lanes_admit(struct worker *worker)
{
    while (worker->count[JOB_LINED_UP] > 0 &&
           count_admitted(worker->count) < (size_t)worker->config->concurrency) {
        struct lane *lane = worker->active_lanes;

        while (lane && (!lane->lined_up || is_blocked(worker, lane)))
            lane = lane->next;
        if (!lane)
            return;

        /* Lanes take turns. */
        DL_DELETE(worker->active_lanes, lane);
        DL_APPEND(worker->active_lanes, lane);
        job_admit(lane->lined_up);
    }
}

static void expire_all(struct job *jobs)
{
    struct job *job;
    struct job *next;

    DL_FOREACH_SAFE(jobs, job, next)
        job_expire(job);
}

static void withdraw_tickets(struct worker *worker, struct lane *lane)
{
    while (lane->ticketed && lane->count[JOB_TICKETED] > ticket_limit(worker, lane)) {
        struct job *youngest = lane->ticketed->prev;

        venue_of(youngest)->withdraw(youngest);
        lanes_move(youngest, JOB_LINED_UP);
    }
}

static void share(struct worker *worker, struct job *jobs, size_t kept, int64_t taken_before_us,
                  int64_t now_us)
{
    struct job *job;
    struct job *next;
    size_t place = 0;

    DL_FOREACH_SAFE(jobs, job, next) {
        if (place++ < kept || job->taken_at_us > taken_before_us || !job->delivery->queue->shares)
            continue;
        if (!lanes_are_sharing(worker, now_us)) {
            worker->sharing_lane = job->lane;
            worker->sharing_since_us = now_us;
        }
        job_hand_back(job);
    }
}

bool lanes_are_sharing(const struct worker *worker, int64_t now_us)
{
    const struct lane *lane = worker->sharing_lane;

    return lane && now_us - worker->sharing_since_us < SHARING_US &&
           (lane->engine_down || lane->count[JOB_LINED_UP] > (size_t)worker->config->concurrency / 2);
}

static void review(struct worker *worker, struct lane *lane, int64_t now_us)
{
    expire_all(lane->lined_up);
    expire_all(lane->ticketed);

    const struct job *oldest = lane->ticketed;

    lane->engine_down = oldest && venue_of(oldest)->is_held_up(oldest);
    lane->stalled = (policy_rule_count(worker->policy) > 1 || lane->prev != lane) && oldest &&
                    (lane->engine_down || venue_of(oldest)->is_stalled(oldest, now_us));
    withdraw_tickets(worker, lane);
    if (lane->engine_down) {
        share(worker, lane->lined_up, 0, now_us, now_us);
        share(worker, lane->ticketed, 0, now_us, now_us);
    } else {
        share(worker, lane->lined_up, (size_t)worker->config->concurrency, now_us - ASIDE_US, now_us);
    }
}

void lanes_review(struct worker *worker, int64_t now_us)
{
    struct lane *lane;
    struct lane *next;

    DL_FOREACH_SAFE(worker->active_lanes, lane, next)
        review(worker, lane, now_us);
}

static void hand_back_all(struct job *jobs)
{
    struct job *job;
    struct job *next;

    DL_FOREACH_SAFE(jobs, job, next)
        if (!job_is_second_hand(job))
            job_hand_back(job);
}

void lanes_hand_back(struct worker *worker)
{
    struct lane *lane;
    struct lane *next;

    DL_FOREACH_SAFE(worker->active_lanes, lane, next) {
        hand_back_all(lane->ticketed);
        hand_back_all(lane->lined_up);
    }
}

void lanes_measure_aside(const struct worker *worker, size_t *jobs, size_t *bytes)
{
    const struct lane *lane;
    size_t blocked = 0;

    /* A call that has come back round can be refused only if it is read, however full the worker is. */
    if (forwarder_suspects_loop(worker->forwarder, clock_now_us())) {
        *jobs = worker->count[JOB_LINED_UP] + 1;
        *bytes = worker->waiting_bytes;
        return;
    }
    *jobs = *bytes = 0;
    DL_FOREACH(worker->active_lanes, lane) {
        if (!is_blocked(worker, lane))
            continue;
        blocked++;
        *jobs += lane->count[JOB_LINED_UP];
        *bytes += lane->lined_up_bytes;
    }

    /* With no lane left that could move, reading further would only keep jobs from other workers. */
    if (blocked >= policy_rule_count(worker->policy))
        *jobs = *bytes = 0;
    *jobs += worker->count[JOB_CLAIMING] + worker->count[JOB_ASKING] + worker->count[JOB_AWAY];
}
