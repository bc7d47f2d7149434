/* What the files of the status share: status.c remembers the recent past, status_snapshot.c writes it down
 * with the present, and status_page.c serves the page. */
#pragma once

#include "base/utf8.h"
#include "worker/status_report.h"
#include "worker/worker_private.h"

/* A job that has ended. Its names are cut to fit. */
struct note {
    char job_id[STATUS_NAME_BYTES + 1];
    char tool[STATUS_NAME_BYTES + 1];
    char rule[STATUS_NAME_BYTES + 1];
    enum error_kind kind;
    int64_t at_us;  /* on the steady clock */
    int64_t run_us; /* negative if it did not run */
};

/* The latest notes, in a ring. */
struct journal {
    struct note notes[STATUS_LIST_LENGTH];
    size_t count; /* ever */
};

/* The calls that ended in one step of the wall clock. */
struct step {
    int64_t number;
    struct figures figures;
};

struct status {
    struct worker *worker;
    int64_t started_at_us;
    struct timer *timer;
    struct journal recent;
    struct journal dead;

    struct step history[STATUS_STEPS]; /* by number, modulo its length */
    int64_t step;                      /* the one that is under way */
    struct figures before_step;        /* all calls until it began */

    struct page *page; /* NULL if there is no listener */
};

/* The most of a name that is shown. */
static inline struct slice status_cut(struct slice name)
{
    return name.size > STATUS_NAME_BYTES ? utf8_without_stub(slice_head(name, STATUS_NAME_BYTES)) : name;
}

static inline struct slice status_tool_of(const struct job *job)
{
    return slice_of(job->route.tool ? job->route.tool : job->envelope.tool);
}

static inline struct slice status_rule_of(const struct job *job)
{
    const struct rule *rule = job->route.target ? job->route.target : job->route.rule;

    return slice_of(rule ? rule->key : NULL);
}

/* status_snapshot.c */

/* Appends a JSON object, on one line. */
void status_write_snapshot(const struct status *status, struct buf *out);

/* status_page.c */
void status_page_free(struct page *page);
