/* Prometheus's text format. A family's samples must follow its heading, with no other's between. */
#pragma once

#include "base/buf.h"
#include "worker/stats.h"

#define EXPOSITION_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

struct exposition {
    struct buf *out;
    const char *family;
    struct buf labels; /* of the samples to come */
};

/* Begins a family, with no labels. `type` is "counter", "gauge" or "histogram". */
void exposition_family(struct exposition *text, const char *name, const char *type, const char *help);

/* Adds a label to the samples that follow. `value` is any UTF-8. */
void exposition_label(struct exposition *text, const char *name, const char *value);
void exposition_clear_labels(struct exposition *text);

void exposition_count(struct exposition *text, int64_t count);
void exposition_seconds(struct exposition *text, int64_t us);
void exposition_histogram(struct exposition *text, const struct histogram *histogram);

/* A sample with one more label. */
void exposition_count_of(struct exposition *text, const char *label, const char *value, int64_t count);
