/* A job whose session is on another worker. It stays this worker's job, on its own queue, while the owner
 * runs the call. inbox.h describes the messages. */
#pragma once

#include "queues/store.h"

#include <uthash.h>

struct job;
struct worker;

/* A job's part in that. It starts zeroed, and the members are errand.c's. */
struct errand {
    int64_t id;  /* 0 unless the job is on one */
    char *owner; /* its address */
    bool is_sent;
    bool found_gone; /* the last question did not reach the owner */
    int64_t asked_at_us;
    struct store_wait wait;
    UT_hash_handle hh;
};

/* Puts the attempt on record, and then errand_send() must follow. If the owner does not see the call through,
 * the job goes to session_ask_again(). */
void errand_begin(struct job *job, const char *owner);
void errand_send(struct job *job);

/* Cancels the call. No event follows. Harmless on any other job. */
void errand_withdraw(struct job *job);

/* Ignores the topics that are for an owner. */
void errands_receive(struct worker *worker, const struct store_message *message);

/* Asks after the calls that have been out for a while. */
void errands_review(struct worker *worker, int64_t now_us);

/* Ends every errand, with `reason` as its job's loss. */
void errands_close(struct worker *worker, const struct error *reason);
