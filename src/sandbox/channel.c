#include "sandbox/channel.h"

#include "base/clock.h"
#include "base/log.h"
#include "sandbox/process.h"

#include <math.h>
#include <utlist.h>

enum {
    HELLO_PATIENCE_MS = 60000,
    KILL_PATIENCE_MS = FRAME_KILL_GRACE_MS + 2000,
    PYTHON_PATIENCE_MS = FRAME_PYTHON_START_SECONDS * 1000 + 5000,
    TIDY_PATIENCE_MS = 30000,
};

enum slot_state {
    SLOT_FREE,
    SLOT_HELD,       /* the guest knows nothing of the call yet */
    SLOT_RUNNING,    /* until EXIT or the call's timeout */
    SLOT_CANCELLING, /* until EXIT */
    SLOT_TIDYING,    /* until READY */
    SLOT_STUCK,      /* the guest overran a deadline; whatever it still says is ignored */
};

struct slot {
    struct channel *channel;
    enum slot_state state;
    uint32_t id;       /* slot's index, plus a multiple of the number of slots */
    struct call *call; /* NULL once the call has ended or was abandoned */
    struct timer *deadline;
    int64_t started_at_us;
    size_t sent_bytes; /* of the request */
    size_t credit_bytes;
    bool is_ping;
    bool run_sent;
    bool timed_out;
    bool asleep;
    bool has_waited, has_started; /* the guest may stop and restart the clock only once */
    struct slot *next;            /* among the free */
};

struct channel {
    struct loop *loop;
    struct container *container;
    const struct spec *spec;
    const struct channel_events *events;
    void *context;
    struct timer *hello_deadline; /* NULL once the guest is ready */
    bool preloading;
    struct buf partial_frame;
    int64_t heartbeat_at_us;
    int64_t background_end_us; /* when the last background process ended; INT64_MAX while one runs */
    struct slot *free_slots;
    uint32_t slot_count;
    struct slot slots[];
};

static void send_bytes(struct channel *channel, struct slice bytes)
{
    channel->container->runtime->ops->write(channel->container, bytes);
}

static void send_frame(struct channel *channel, enum frame_type type, uint32_t id, struct slice payload)
{
    struct frame_header header = {.type = (uint8_t)type, .size = (uint16_t)payload.size, .call = id};

    send_bytes(channel, BYTES_OF(header));
    send_bytes(channel, payload);
}

/* Sends as much of the request as there is credit for. RUN and CANCEL are small, and need none. */
static void send_request(struct slot *slot)
{
    struct slice unsent = slice_after(buf_slice(&slot->call->request), slot->sent_bytes);
    struct slice beyond = slice_head(unsent, slot->credit_bytes);
    struct frame frame;
    struct error err;
    size_t size = 0;

    while (frame_take(&beyond, &frame, &err) && frame.type)
        size += frame.whole.size;
    send_bytes(slot->channel, slice_head(unsent, size));
    slot->sent_bytes += size;
    slot->credit_bytes -= size;
    slot->run_sent = size == unsent.size;
    if (slot->run_sent)
        send_frame(slot->channel, FRAME_RUN, slot->id, BYTES_OF(slot->call->run));
}

static void enter(struct slot *slot, enum slot_state state, uint64_t patience_ms)
{
    slot->state = state;
    timer_start(slot->deadline, patience_ms);
}

static void cancel(struct slot *slot)
{
    static const struct frame_run end_of_ping = {.flags = RUN_ECHO};

    if (!slot->is_ping)
        send_frame(slot->channel, FRAME_CANCEL, slot->id, SLICE(""));
    else if (!slot->run_sent)
        send_frame(slot->channel, FRAME_RUN, slot->id, BYTES_OF(end_of_ping));
    enter(slot, SLOT_CANCELLING, KILL_PATIENCE_MS);
}

static void end_call(struct slot *slot, const struct error *loss)
{
    struct call *call = slot->call;

    if (!call)
        return;
    slot->call = NULL;
    call->slot = NULL;
    call->outcome.run_us = clock_now_us() - slot->started_at_us;
    call->outcome.timed_out = slot->timed_out;
    call->events->ended(call, loss);
}

/* Ends a call whose EXIT will not come. One that was out of time has timed out, whatever happened next. */
static void cut_short(struct slot *slot, const struct error *reason)
{
    bool is_out_of_memory = reason && reason->kind == ERROR_OOM && slot->state == SLOT_RUNNING;

    if (slot->call)
        slot->call->outcome.exit =
            (struct frame_exit){.flags = EXIT_UNKNOWN | (is_out_of_memory ? EXIT_OOM : 0)};
    end_call(slot, slot->timed_out || is_out_of_memory ? NULL : reason);
}

static void spoil(struct channel *channel)
{
    channel->events->spoiled(channel->context);
}

/* For a guest that still works, but that others had better not meet. A session has no others. */
static void spoil_for_others(struct channel *channel)
{
    if (!channel->spec->for_session)
        spoil(channel);
}

static void set_asleep(struct slot *slot, bool asleep)
{
    if (slot->asleep == asleep)
        return;
    slot->asleep = asleep;
    slot->channel->events->dozed(slot->channel->context, asleep);
}

static void vacate(struct slot *slot, enum slot_state state)
{
    struct channel *channel = slot->channel;

    timer_stop(slot->deadline);
    slot->state = state;
    if (state == SLOT_FREE)
        LL_PREPEND(channel->free_slots, slot);
    set_asleep(slot, false);
    channel->events->vacated(channel->context, slot->is_ping);
}

static void on_deadline(void *context)
{
    struct slot *slot = context;

    if (slot->state == SLOT_RUNNING) {
        slot->timed_out = true;
        cancel(slot);

        /* Nothing wipes a warm sandbox, and what the call leaves there may be half written. */
        if (slot->channel->spec->mode == MODE_WARM)
            spoil_for_others(slot->channel);
        return;
    }
    log_warning("container %.12s does not answer, and takes no more calls", slot->channel->container->id);
    cut_short(slot, NULL);
    spoil(slot->channel);
    vacate(slot, SLOT_STUCK);
}

void channel_place(struct channel *channel, struct call *call)
{
    struct slot *slot = channel->free_slots;
    uint32_t index = (uint32_t)(slot - channel->slots);
    uint32_t last_id = slot->id > 0 && slot->id <= UINT32_MAX - channel->slot_count ? slot->id : index;

    channel->free_slots = slot->next;
    *slot = (struct slot){
        .channel = channel,
        .state = SLOT_HELD,
        .id = last_id + channel->slot_count,
        .call = call,
        .is_ping = call_is_ping(call),
        .deadline = slot->deadline ? slot->deadline : timer_new(channel->loop, on_deadline, slot),
        .credit_bytes = FRAME_WINDOW_BYTES,
    };
    call->slot = slot;
    outcome_free(&call->outcome);
    _Static_assert(sizeof(call->container_id) == sizeof(channel->container->id), "an id is copied whole");
    memcpy(call->container_id, channel->container->id, sizeof(call->container_id));
    call->events->placed(call);
}

static void start_clock(struct slot *slot)
{
    /* The loop's clock is rounded down, and the extra millisecond keeps a timeout from coming early. */
    enter(slot, SLOT_RUNNING, (uint64_t)fmin(ceil(slot->call->timeout_seconds * 1000), 1e15) + 1);
    slot->started_at_us = clock_now_us();
}

void call_start(struct call *call)
{
    struct slot *slot = call->slot;

    start_clock(slot);
    frame_readdress(call->request.data, call->request.size, slot->id);
    send_request(slot);
}

void call_cancel(struct call *call)
{
    if (call->slot->state != SLOT_RUNNING)
        return;
    call->is_cancelled = true;
    on_deadline(call->slot);
}

void call_abandon(struct call *call)
{
    struct slot *slot = call->slot;

    if (!slot)
        return;
    slot->call = NULL;
    call->slot = NULL;
    if (slot->state == SLOT_HELD)
        vacate(slot, SLOT_FREE);
    else if (slot->state == SLOT_RUNNING)
        cancel(slot);
}

static bool out_of_turn(struct frame frame, struct error *err)
{
    return error_set(err, ERROR_SANDBOX, "the guest sent a frame of type %d out of turn", frame.type);
}

static bool receive_credit(struct slot *slot, struct frame frame, struct error *err)
{
    uint32_t bytes;

    if (!frame_take_prefix(&frame, &bytes, sizeof(bytes)))
        return out_of_turn(frame, err);
    slot->credit_bytes = MIN(slot->credit_bytes + bytes, FRAME_WINDOW_BYTES);
    if (slot->state == SLOT_RUNNING && !slot->run_sent)
        send_request(slot);
    return true;
}

/* The time that Python takes to start is not the call's. */
static bool receive_wait(struct slot *slot, struct frame frame, struct error *err)
{
    bool begins = frame.type == FRAME_WAITING;

    if (slot->has_started || slot->has_waited == begins)
        return out_of_turn(frame, err);
    slot->has_waited = true;
    slot->has_started = !begins;
    if (slot->state != SLOT_RUNNING)
        return true;
    if (!(slot->call->run.flags & RUN_PYTHON))
        return out_of_turn(frame, err);
    if (begins && (slot->call->run.flags & RUN_PERSIST))
        timer_stop(slot->deadline); /* it waits its turn, behind calls that have deadlines */
    else if (begins)
        timer_start(slot->deadline, PYTHON_PATIENCE_MS);
    else
        start_clock(slot);
    return true;
}

static bool receive_while_running(struct slot *slot, struct frame frame, struct error *err)
{
    struct call *call = slot->call;

    if (frame.type == FRAME_CREDIT)
        return receive_credit(slot, frame, err);
    if (frame.type == FRAME_WAITING || frame.type == FRAME_STARTED)
        return receive_wait(slot, frame, err);
    if (frame.type == FRAME_ASLEEP) {
        set_asleep(slot, slice_equal(frame.payload, SLICE("\1")));
        return true;
    }
    if (call && !outcome_absorb(&call->outcome, frame, &call->run, err))
        return false;
    if (call && call->watch)
        call->watch(call, frame);
    if (frame.type != FRAME_EXIT)
        return true;
    if (call) {
        /* A program that ended by itself while CANCEL was on its way was in time. */
        slot->timed_out &= !slot->run_sent || (call->outcome.exit.flags & (EXIT_CANCELLED | EXIT_UNKNOWN));
        if (outcome_blames_sandbox(&call->outcome))
            spoil_for_others(slot->channel);
    }
    enter(slot, SLOT_TIDYING, TIDY_PATIENCE_MS);
    end_call(slot, NULL);
    return true;
}

static bool receive_while_tidying(struct slot *slot, struct frame frame, struct error *err)
{
    if (frame.type == FRAME_CREDIT)
        return true;
    if (frame.type != FRAME_READY && frame.type != FRAME_RETIRE)
        return out_of_turn(frame, err);
    if (frame.type == FRAME_RETIRE && !slot->channel->spec->for_session) {
        log_info("container %.12s is retired: %.*s", slot->channel->container->id,
                 SLICE_BRIEF(frame.payload));
        spoil(slot->channel);
    }
    vacate(slot, SLOT_FREE);
    return true;
}

/* Returns whether the guest will now start Python, and say HELLO again. */
static bool describe_python(struct channel *channel)
{
    const struct spec *spec = channel->spec;
    AUTO_BUF struct buf frames = {0};

    process_request_each(&frames, FRAME_ENV, &spec->env);
    process_request_each(&frames, FRAME_ARG, &spec->preload);
    if (spec->preload.count > 0)
        frame_put(&frames, FRAME_PRELOAD, 0, SLICE(""));
    if (frames.size > 0)
        send_bytes(channel, buf_slice(&frames));
    return spec->preload.count > 0;
}

/* A sandbox takes no call while it preloads, for another may come free long before. */
static bool receive_hello(struct channel *channel, struct frame frame, struct error *err)
{
    if (frame.type != FRAME_HELLO)
        return out_of_turn(frame, err);
    if (!channel->preloading && describe_python(channel)) {
        channel->preloading = true;
        timer_start(channel->hello_deadline, PYTHON_PATIENCE_MS);
        return true;
    }
    if (frame.payload.size > 0)
        log_warning("container %.12s: %.*s", channel->container->id, SLICE_BRIEF(frame.payload));
    timer_free(channel->hello_deadline);
    channel->hello_deadline = NULL;
    channel->heartbeat_at_us = clock_now_us();
    channel->events->ready(channel->context);
    return true;
}

static bool receive(struct channel *channel, struct frame frame, struct error *err)
{
    if (channel->hello_deadline)
        return receive_hello(channel, frame, err);
    if (frame.type == FRAME_BACKGROUND && channel->spec->for_session) {
        channel->background_end_us = slice_equal(frame.payload, SLICE("\1")) ? INT64_MAX : clock_now_us();
        return true;
    }

    struct slot *slot = &channel->slots[frame.call % channel->slot_count];

    switch (slot->id == frame.call ? slot->state : SLOT_FREE) {
    case SLOT_RUNNING:
    case SLOT_CANCELLING:
        return receive_while_running(slot, frame, err);
    case SLOT_TIDYING:
        return receive_while_tidying(slot, frame, err);
    case SLOT_STUCK:
        return true;
    default:
        return out_of_turn(frame, err);
    }
}

static void on_data(void *context, struct slice bytes)
{
    struct channel *channel = context;
    struct buf *partial = &channel->partial_frame;
    bool continued = partial->size > 0;
    struct frame frame;
    struct error err;

    if (continued) {
        buf_append(partial, bytes);
        bytes = buf_slice(partial);
    }
    do {
        if (!frame_take(&bytes, &frame, &err) || (frame.type && !receive(channel, frame, &err))) {
            channel->events->failed(channel->context, &err);
            return;
        }
    } while (frame.type);
    if (continued)
        buf_consume(partial, partial->size - bytes.size);
    else
        buf_append(partial, bytes);
}

static void on_started(void *context)
{
    struct channel *channel = context;

    if (channel->hello_deadline && !channel->preloading)
        timer_start(channel->hello_deadline, HELLO_PATIENCE_MS);
}

static void on_failed(void *context, const struct error *err)
{
    struct channel *channel = context;
    struct error cause = *err;

    /* No call is to blame yet. */
    if (cause.kind == ERROR_OOM && channel->hello_deadline)
        cause.kind = ERROR_SANDBOX;
    channel->events->failed(channel->context, &cause);
}

/* A call that came now would be blamed for what it had no part in. */
static void on_stopped(void *context)
{
    struct channel *channel = context;

    if (channel->hello_deadline)
        return;
    log_warning("container %.12s has stopped, and takes no more calls", channel->container->id);
    spoil_for_others(channel);
}

static void on_no_hello(void *context)
{
    struct error err;

    error_set(&err, ERROR_SANDBOX, "the container started, but its guest said nothing for %d s",
              HELLO_PATIENCE_MS / 1000);
    on_failed(context, &err);
}

static void on_destroyed(void *context)
{
    struct channel *channel = context;

    channel->events->closed(channel->context);
    buf_free(&channel->partial_frame);
    free(channel);
}

/* An urgent call takes none of the guest's slots, for the router answers it. */
size_t channel_slot_count(const struct spec *spec, bool for_urgent_call)
{
    return (size_t)spec->calls_per_container + (spec->for_session && for_urgent_call);
}

struct channel *channel_open(struct loop *loop, struct runtime *runtime, const struct spec *spec,
                             const char *rule, const struct channel_events *events, void *context)
{
    static const struct container_events container_events = {on_started, on_data, on_failed, on_destroyed,
                                                             on_stopped};
    uint32_t slot_count = (uint32_t)channel_slot_count(spec, true) + CHANNEL_MAX_PINGS;
    struct channel *channel = mem_alloc(sizeof(*channel) + slot_count * sizeof(struct slot));

    channel->loop = loop;
    channel->spec = spec;
    channel->events = events;
    channel->context = context;
    channel->hello_deadline = timer_new(loop, on_no_hello, channel);
    channel->slot_count = slot_count;
    for (uint32_t i = slot_count; i-- > 0;)
        LL_PREPEND(channel->free_slots, &channel->slots[i]);
    channel->container = runtime->ops->start(runtime, spec, rule, &container_events, channel);
    return channel;
}

void channel_keep_alive(struct channel *channel, int64_t now_us)
{
    if (channel->hello_deadline ||
        now_us - channel->heartbeat_at_us < FRAME_HEARTBEAT_SECONDS * US_PER_SECOND)
        return;
    channel->heartbeat_at_us = now_us;
    send_frame(channel, FRAME_HEARTBEAT, 0, SLICE(""));
}

int64_t channel_background_end_us(const struct channel *channel)
{
    return channel->background_end_us;
}

void channel_close(struct channel *channel, const struct error *reason)
{
    for (struct slot *slot = channel->slots; slot < channel->slots + channel->slot_count; slot++) {
        cut_short(slot, reason);
        timer_free(slot->deadline);
    }
    timer_free(channel->hello_deadline);
    channel->container->runtime->ops->destroy(channel->container);
}
