/* Asking the broker, every so often and off the loop, how the queue stands. It goes through the producer,
 * whose connections never sit in a fetch. */
#include "queues/kafka/internal.h"

#include "queues/dead.h"
#include "queues/kafka/topics.h"

enum {
    INTERVAL_MS = 2000,
    RETRY_MS = 250,
    OFFSETS_MS = 1000,
    SILENCES_BEFORE_DOWN = 3,
    DEAD_RECORDS_READ = 1000,
};

/* The offsets between which some partitions have messages. */
struct extents {
    rd_kafka_topic_partition_list_t *starts;
    rd_kafka_topic_partition_list_t *ends;
    bool is_known;
};

struct survey {
    struct kafka_queue *queue;
    rd_kafka_t *rk;
    bool was_answered;
    struct extents requests; /* of the partitions held */
    struct extents dead;
    struct dead_count dead_count;
};

struct counting_walk {
    struct dead_walk walk;
    int64_t letters;
};

static struct extents extents_new(void)
{
    return (struct extents){rd_kafka_topic_partition_list_new(1), rd_kafka_topic_partition_list_new(1),
                            false};
}

static void extents_free(struct extents *extents)
{
    rd_kafka_topic_partition_list_destroy(extents->starts);
    rd_kafka_topic_partition_list_destroy(extents->ends);
}

static void extents_add(struct extents *extents, const char *topic, int32_t partition)
{
    rd_kafka_topic_partition_list_add(extents->starts, topic, partition)->offset = RD_KAFKA_OFFSET_BEGINNING;
    rd_kafka_topic_partition_list_add(extents->ends, topic, partition)->offset = RD_KAFKA_OFFSET_END;
}

/* Kafka takes those two logical offsets for times, which makes one request to each broker enough. */
static bool resolve(rd_kafka_t *rk, rd_kafka_topic_partition_list_t *list)
{
    bool ok = list->cnt == 0 || !rd_kafka_offsets_for_times(rk, list, OFFSETS_MS);

    for (int i = 0; ok && i < list->cnt; i++)
        ok = !list->elems[i].err && list->elems[i].offset >= 0;
    return ok;
}

static void extents_fetch(struct extents *extents, rd_kafka_t *rk)
{
    extents->is_known = resolve(rk, extents->starts) && resolve(rk, extents->ends);
}

static int64_t count_from(const struct extents *extents, int index, int64_t offset)
{
    const rd_kafka_topic_partition_t *start = &extents->starts->elems[index];
    const rd_kafka_topic_partition_t *end =
        rd_kafka_topic_partition_list_find(extents->ends, start->topic, start->partition);

    return MAX(end->offset - MAX(start->offset, offset), 0);
}

static bool count_letter(struct dead_walk *walk, UNUSED const struct dead_letter *letter)
{
    CONTAINER_OF(walk, struct counting_walk, walk)->letters++;
    return false;
}

/* The topic keeps the letters that were retried or dropped, and marks that say so. Only reading tells them
 * apart, which is done when it has changed, unless it is long or may not be read. */
static void count_dead_letters(struct survey *survey)
{
    const struct extents *dead = &survey->dead;
    struct counting_walk counting = {.walk = {.action = DEAD_LIST, .choose = count_letter}};
    int64_t records = 0;
    int64_t offset_sum = 0;
    struct error ignored;

    for (int i = 0; i < dead->starts->cnt; i++) {
        records += count_from(dead, i, 0);
        offset_sum += dead->starts->elems[i].offset + dead->ends->elems[i].offset;
    }
    if (offset_sum == survey->dead_count.offset_sum)
        return;

    bool was_read = records > 0 && records <= DEAD_RECORDS_READ &&
                    kafka_dead_walk(survey->queue->config, &counting.walk, &ignored);

    survey->dead_count = (struct dead_count){was_read ? counting.letters : records, offset_sum};
}

static void ask(void *argument)
{
    struct survey *survey = argument;
    const char *dead = survey->queue->config->dead;
    int partitions = topic_count_partitions(survey->rk, dead);

    survey->was_answered = partitions >= 0;
    if (!survey->was_answered)
        return;
    for (int32_t number = 0; number < partitions; number++)
        extents_add(&survey->dead, dead, number);
    extents_fetch(&survey->dead, survey->rk);
    if (survey->dead.is_known)
        count_dead_letters(survey);
    extents_fetch(&survey->requests, survey->rk);
}

static int64_t count_backlog(const struct kafka_queue *queue, const struct extents *requests)
{
    const struct hold *hold;
    int64_t count;

    DL_COUNT(queue->holds[HOLD_RETURNED], hold, count);
    for (int i = 0; i < requests->starts->cnt; i++) {
        const struct partition *partition = partition_find(queue, requests->starts->elems[i].partition);

        if (partition)
            count += count_from(requests, i, partition->next_offset);
    }
    return count;
}

static void record(struct kafka_queue *queue, const struct survey *survey)
{
    queue->silences = survey->was_answered ? 0 : MIN(queue->silences + 1, SILENCES_BEFORE_DOWN);
    queue->dead_count = survey->dead_count;
    if (survey->was_answered)
        queue->queue.health = (struct queue_health){
            .is_connected = true,
            .backlog = survey->requests.is_known ? count_backlog(queue, &survey->requests) : -1,
            .dead_letters = survey->dead.is_known ? survey->dead_count.letters : -1,
            .is_partial = true,
        };
    else if (queue->silences == SILENCES_BEFORE_DOWN)
        queue->queue.health = QUEUE_HEALTH_UNKNOWN;
    timer_start(queue->survey, survey->was_answered ? INTERVAL_MS : RETRY_MS);
}

static void on_answered(void *argument)
{
    AUTO_FREE struct survey *survey = argument;

    record(survey->queue, survey);
    extents_free(&survey->requests);
    extents_free(&survey->dead);
}

void health_survey(void *context)
{
    struct kafka_queue *queue = context;

    if (queue->phase != PHASE_SERVING)
        return;

    struct survey *survey = mem_alloc(sizeof(*survey));

    *survey = (struct survey){queue, queue->producer->rk, .requests = extents_new(), .dead = extents_new(),
                              .dead_count = queue->dead_count};
    for (const struct partition *partition = queue->partitions; partition; partition = partition->hh.next)
        extents_add(&survey->requests, queue->config->requests, partition->number);
    kafka_offload(queue->producer, ask, on_answered, survey);
}
