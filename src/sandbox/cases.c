#include "sandbox/cases.h"

#include "base/json.h"
#include "sandbox/process.h"
#include "wire/output.h"
#include "wire/result.h"

#define OPENING "{\"cases\":["
#define CLOSING "]}"

enum {
    MAX_CASES = 10000,
};

struct cases {
    struct json_entry current;
    size_t count;
    size_t done;
    size_t shared_request_bytes; /* all but a case's stdin */
    struct buf results;          /* the payload so far, without its CLOSING */
    struct error first_failure;
    struct cost total;
};

static bool read_case(struct slice item, struct slice *input, struct error *err)
{
    const struct json_field fields[] = {{"stdin", JSON_STRING, input}};

    return json_expect(item, JSON_OBJECT, SLICE("cases[]"), err) &&
           (json_pick(item, fields, ARRAY_SIZE(fields), JSON_REFUSE_OTHERS, err) ||
            error_wrap(err, "in `cases`"));
}

static bool request_next(struct call *call)
{
    struct cases *cases = call->cases;

    if (!json_next(&cases->current))
        return false;

    struct slice input = json_get(cases->current.value, "stdin");

    buf_truncate(&call->request, cases->shared_request_bytes);
    if (json_type(input) == JSON_STRING)
        process_request_stdin(&call->request, input);
    return true;
}

bool cases_prepare(struct call *call, struct slice input, struct slice cases, struct error *err)
{
    size_t count = 0;

    if (cases.size == 0) {
        process_request_stdin(&call->request, input);
        return true;
    }
    if (input.size > 0)
        return error_set(err, ERROR_INVALID, "give `stdin` or `cases`, not both");
    for (struct json_entry item = json_entries(cases); json_next(&item);) {
        if (++count > MAX_CASES)
            return error_set(err, ERROR_TOO_LARGE, "`cases` has more than %d items: split the call",
                             MAX_CASES);
        if (!read_case(item.value, &input, err))
            return false;
    }
    if (count == 0)
        return error_set(err, ERROR_INVALID, "`cases` is empty: give at least one, or leave it out");
    call->cases = mem_alloc(sizeof(*call->cases));
    call->cases->current = json_entries(cases);
    buf_append_text(&call->cases->results, OPENING);
    call->cases->count = count;
    call->cases->shared_request_bytes = call->request.size;
    return request_next(call);
}

/* Cuts the longest outputs so far, if all of them together are over `threshold`. */
static bool fit_results(struct cases *cases, size_t threshold, size_t max_bytes, struct error *err)
{
    if (cases->results.size + strlen(CLOSING) <= threshold)
        return true;

    AUTO_BUF struct buf whole = cases->results;

    cases->results = (struct buf){0};
    buf_append_text(&whole, CLOSING);
    if (!output_fit(&cases->results, buf_slice(&whole), max_bytes)) {
        buf_free(&cases->results);
        return error_set(err, ERROR_TOO_LARGE,
                         "the verdicts and files of %zu cases do not fit a result: split the call, or raise "
                         "`max_result_bytes`",
                         cases->done);
    }
    buf_truncate(&cases->results, cases->results.size - strlen(CLOSING));
    return true;
}

static void put_case(struct buf *out, const struct answer *answer, const struct cost *cost)
{
    struct slice payload = buf_slice(&answer->payload);

    json_comma(out);
    buf_append(out, payload.size > 0 ? slice_head(payload, payload.size - strlen("}")) : SLICE("{"));
    json_put_raw(out, "success", answer->failure.kind ? SLICE("false") : SLICE("true"));
    if (answer->failure.kind) {
        json_put_text(out, "error_kind", error_kind_name(answer->failure.kind));
        json_put_text(out, "error", answer->failure.message);
    }
    result_put_cost(out, cost);
    buf_append_byte(out, '}');
}

bool cases_advance(struct call *call, const struct tool *tool, const struct spec *spec, size_t max_bytes)
{
    struct cases *cases = call->cases;
    struct cost cost = outcome_cost(&call->outcome);
    struct answer answer = {0};
    bool is_last = (call->outcome.fault && (call->outcome.exit.flags & EXIT_NOT_STARTED)) ||
                   (call->is_cancelled && call->outcome.timed_out);

    tool->conclude(call, spec, max_bytes, &answer);
    cases->done++;
    if (is_last || (answer.failure.kind && !cases->first_failure.kind)) {
        cases->first_failure = answer.failure;
        error_wrap(&cases->first_failure, "case %zu of %zu", cases->done, cases->count);
    }
    put_case(&cases->results, &answer, &cost);
    buf_free(&answer.payload);
    cases->total.run_us += cost.run_us;
    cases->total.cpu_us += cost.cpu_us;
    cases->total.peak_memory_bytes = MAX(cases->total.peak_memory_bytes, cost.peak_memory_bytes);

    /* Cutting takes a pass over them all, so until the end it waits for twice the room to be used. */
    bool goes_on = !is_last && request_next(call);

    return fit_results(cases, goes_on ? 2 * max_bytes : max_bytes, max_bytes, &cases->first_failure) &&
           goes_on;
}

void cases_conclude(const struct call *call, struct answer *answer)
{
    const struct cases *cases = call->cases;

    answer->failure = cases->first_failure;
    answer->is_output = true;
    answer->cost = cases->total;
    buf_append(&answer->payload, buf_slice(&cases->results));
    if (cases->results.size > 0)
        buf_append_text(&answer->payload, CLOSING);
}

int64_t cases_index(const struct cases *cases)
{
    return cases ? (int64_t)cases->done : OUTPUT_NO_CASE;
}

void cases_free(struct cases *cases)
{
    if (!cases)
        return;
    buf_free(&cases->results);
    free(cases);
}
