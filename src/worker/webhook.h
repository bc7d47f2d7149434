/* POSTing results. Each notice that is taken gets one try. If that fails, the notice is held through its
 * backoff and then goes to the back of its queue, so nothing about it lives only in this worker. */
#pragma once

#include "queues/queue.h"

struct webhooks;

/* `changed` is called when the counts below may have changed. `config` must outlive this. */
struct webhooks *webhooks_new(struct net *net, const struct webhook_config *config, loop_callback *changed,
                              void *context);

/* Every notice must have been released. */
void webhooks_free(struct webhooks *webhooks);

/* Whether the delivery is a notice, for the next two functions, and not a job. */
bool webhooks_want(const struct delivery *delivery);

/* Notices wait aside, and leave the queue's share to jobs. While there is no room for that, a notice is
 * counted in `held`, which slows the intake. */
void webhooks_take(struct webhooks *webhooks, struct delivery *delivery, size_t *held);
void webhooks_released(struct delivery *delivery);

/* Hands back every notice, now and from now on, except those whose POST is under way. */
void webhooks_drain(struct webhooks *webhooks);
bool webhooks_are_posting(const struct webhooks *webhooks);

/* Hands those back too. */
void webhooks_close(struct webhooks *webhooks);
