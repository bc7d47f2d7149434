#include "sandbox/cases.h"

#include "base/json.h"
#include "sandbox/process.h"
#include "wire/result.h"

enum {
    MAX_CASES = 10000,
    VERDICT_BYTES = 400,   /* of a case's result, besides the tool's payload */
    RESERVED_BYTES = 4096, /* of the result, kept for each case to come however much the others print */
};

struct cases {
    struct json_entry current;
    size_t count;
    size_t done;
    size_t shared_request_bytes; /* all but a case's stdin */
    struct buf results;
    struct error first_failure;
    bool void_call; /* the request is at fault, so no case could run */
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
    call->cases->count = count;
    call->cases->shared_request_bytes = call->request.size;
    return request_next(call);
}

/* What this case's payload may take of the room that is left. */
static size_t room_for_case(const struct cases *cases, size_t max_bytes)
{
    size_t left = max_bytes - MIN(max_bytes, cases->results.size);
    size_t to_run = cases->count - cases->done;
    size_t room = left - (to_run - 1) * MIN(RESERVED_BYTES, left / to_run);

    return room - MIN(room, VERDICT_BYTES);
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

    tool->conclude(call, spec, room_for_case(cases, max_bytes), &answer);
    cases->void_call = call->outcome.fault && (call->outcome.exit.flags & EXIT_NOT_STARTED);
    cases->done++;
    if (cases->void_call || (answer.failure.kind && !cases->first_failure.kind)) {
        cases->first_failure = answer.failure;
        error_wrap(&cases->first_failure, "case %zu of %zu", cases->done, cases->count);
    }
    put_case(&cases->results, &answer, &cost);
    buf_free(&answer.payload);
    cases->total.run_us += cost.run_us;
    cases->total.cpu_us += cost.cpu_us;
    cases->total.peak_memory_bytes = MAX(cases->total.peak_memory_bytes, cost.peak_memory_bytes);
    return !cases->void_call && request_next(call);
}

void cases_conclude(const struct call *call, struct answer *answer)
{
    const struct cases *cases = call->cases;

    answer->failure = cases->first_failure;
    answer->is_output = true;
    answer->cost = cases->total;
    buf_append_text(&answer->payload, "{\"cases\":[");
    buf_append(&answer->payload, buf_slice(&cases->results));
    buf_append_text(&answer->payload, "]}");
}

void cases_free(struct cases *cases)
{
    if (!cases)
        return;
    buf_free(&cases->results);
    free(cases);
}
