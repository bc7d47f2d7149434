#include "queues/news.h"

#include <utlist.h>

void news_post(struct news *news, struct delivery *delivery, enum news_stage stage)
{
    if (delivery->news == NEWS_NONE)
        DL_APPEND2(news->waiting, delivery, news_prev, news_next);
    delivery->news = MAX(delivery->news, stage);
    loop_defer(news->loop, news->turn);
}

static void tell(struct news *news, struct delivery *delivery)
{
    struct queue *queue = delivery->queue;
    enum news_stage stage = delivery->news;

    DL_DELETE2(news->waiting, delivery, news_prev, news_next);
    if (stage == NEWS_OVER) {
        queue->events->released(queue->context, delivery);
        news->discard(delivery);
        return;
    }
    delivery->news = NEWS_NONE;
    if (stage == NEWS_BEGUN)
        queue->events->begun(queue->context, delivery);
}

void news_tell(struct news *news)
{
    while (news->waiting) {
        if (news->introduce)
            news->introduce(news->waiting);
        tell(news, news->waiting);
    }
}
