/* What `toolq status` and the status page show. Each worker posts a snapshot of itself in the store, and
 * status_report.h makes one report of them. A snapshot has a bounded size, and no payloads. */
#pragma once

#include "base/error.h"
#include "base/slice.h"

struct delivery;
struct http_server;
struct job;
struct status;
struct worker;

struct status *status_new(struct worker *worker);
void status_free(struct status *status);

/* Posts a snapshot soon, without waiting for the next to be due. */
void status_changed(struct status *status);

/* For a job whose result has just been written. */
void status_note_result(const struct job *job, enum error_kind kind);

/* For a request on its way to its queue's dead letters. `job` is NULL for the delivery of a webhook. */
void status_note_dead(const struct delivery *delivery, const struct job *job, enum error_kind kind);

/* Adds the page at / and its data at /status. The server must be drained or closed once the worker stops. */
void status_serve(struct worker *worker, struct http_server *server);
