/* The protocol between the worker and the guest. Both come from one build and run on one kind of
 * processor, so it has no versions and its structs travel as they lie in memory.
 *
 *     worker                                   guest
 *                                          <-  HELLO
 *     ARG ENV ... PRELOAD, for call 0      ->
 *                                          <-  HELLO, if there was a PRELOAD
 *
 *     ARG ENV CWD STDIN FILE GLOB ... RUN  ->
 *                                          <-  CREDIT WAITING STARTED
 *     CANCEL                               ->
 *                                          <-  OUTPUT BLOCK FILE FAULT ... EXIT
 *                                          <-  READY, or RETIRE
 *
 * RUN_BACKGROUND and INQUIRY are for sessions. Each is answered by a block with a struct frame_process.
 *
 * A call begins with its first frame and holds a slot until READY. But for pings, the worker never has
 * more calls than the guest has slots. An id comes round again only after billions of calls. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

enum frame_type {
    /* To the guest. A value marked (+) may span frames: see FRAME_MORE. */
    FRAME_HEARTBEAT = 1, /* call 0; a guest that hears nothing for FRAME_SILENCE_SECONDS exits */
    FRAME_ARG,           /* (+) the next word of argv */
    FRAME_ENV,           /* (+) NAME=value, on top of the guest's environment; the last of a name wins */
    FRAME_CWD,           /* where to run, absolute or from the call's directory */
    FRAME_STDIN,         /* the next bytes of standard input; with none, it is empty */
    FRAME_GLOB,          /* a pattern, from the call's directory, of files to send back */
    FRAME_RUN,           /* struct frame_run; the request is complete. With no ARG, nothing is run */
    FRAME_CANCEL,        /* TERM, then KILL after FRAME_KILL_GRACE_MS. May come before RUN, and then ends
                            the request; or after EXIT, and then means nothing */
    FRAME_PRELOAD,       /* call 0, whose ARGs are modules and whose ENV is the rule's: start Python's fork
                            server now, and not when a call needs it */
    FRAME_INQUIRY,       /* struct frame_inquiry, then a filter. It comes first, and only RUN follows */

    /* Either way */
    FRAME_FILE,        /* a uint32_t mode, then a path from the call's directory */
    FRAME_FILE_DATA,   /* the next bytes of that file */
    FRAME_BLOCK_BEGIN, /* a result block starts, and replaces one that is unfinished. The guest sends back */
    FRAME_BLOCK_DATA,  /* the block frames that it receives, which is how `ping` works */
    FRAME_BLOCK_END,

    /* To the worker */
    FRAME_HELLO,   /* call 0; the guest is set up. After PRELOAD, with a sentence if that went wrong */
    FRAME_WAITING, /* at most once: the call waits for the fork server, which is not its own time */
    FRAME_STARTED, /* that wait is over */
    FRAME_CREDIT,  /* a uint32_t: this many bytes of the call's frames, headers included, were dealt with */
    FRAME_ASLEEP,  /* a byte: 1 if none of the call's threads wanted a CPU when last seen, 0 when one does
                      again */
    FRAME_STDOUT,  /* a uint64_t offset, then bytes. Offsets rise, and jump over what was dropped */
    FRAME_STDERR,  /* likewise */
    FRAME_FAULT,   /* a uint32_t enum error_kind, then a sentence: why the call could not be done as asked */
    FRAME_EXIT,    /* struct frame_exit; the call's processes are gone, and all its output was sent */
    FRAME_READY,   /* the slot has been tidied, and takes another call */
    FRAME_RETIRE,  /* instead of READY: a sentence on why this sandbox must not be used again */

    /* With RUN_STREAM: as STDOUT and STDERR, for what follows the first half and is not kept in the result */
    FRAME_LIVE_STDOUT,
    FRAME_LIVE_STDERR,

    FRAME_BACKGROUND, /* call 0, a byte: 1 when there come to be background processes, 0 when the last ends */

    FRAME_TYPE_END,
};

enum {
    FRAME_MORE = 1, /* flag: the value goes on in the call's next frame */

    FRAME_MAX_PAYLOAD = 65536 - 8,
    FRAME_WINDOW_BYTES = 512 * 1024, /* of one call's frames, sent but not yet credited */
    FRAME_MAX_LIVE_BYTES = 16 << 20, /* the offset at which LIVE frames stop */
    FRAME_MAX_PROCESSES = 16, /* that run in the background. A session's guest has a slot more for each */
    FRAME_MAX_EXCERPT_BYTES = 60 * 1024, /* of each stream, in the answer to an INQUIRY */
    FRAME_STREAMS = 2,                   /* stdout, then stderr */
    FRAME_KILL_GRACE_MS = 2000,
    FRAME_PYTHON_START_SECONDS = 120,
    FRAME_HEARTBEAT_SECONDS = 30,
    FRAME_SILENCE_SECONDS = 300,
};

/* Before the path of a FILE or GLOB to the guest: it is toolq's, and stays out of a directory that lasts. */
#define FRAME_ASIDE "../"

struct frame_header {
    uint8_t type;
    uint8_t flags;
    uint16_t size;
    uint32_t call;
};

enum frame_run_flag {
    RUN_FIND_BLOCKS = 1 << 0,   /* send what stdout has between sentinel lines as blocks, too */
    RUN_NAME_ENVELOPE = 1 << 1, /* in argv, replace each {envelope} by the absolute path of the last FILE */
    RUN_BUSY = 1 << 2,          /* calls are waiting: hold EXIT back, to go in one write with READY */
    RUN_PYTHON = 1 << 3, /* argv is an order for guest/python/call.py. A tool's answer comes as a block */
    RUN_NEW_INTERPRETER = 1 << 4, /* and the fork server must not be used */
    RUN_ECHO = 1 << 5,       /* a ping: it takes no slot, has only block frames, and is never sent CANCEL */
    RUN_FILE_TOOL = 1 << 6,  /* there is no argv, and STDIN is an order: see file_order.h */
    RUN_BACKGROUND = 1 << 7, /* the call ends once its program has started, and that runs on */
    RUN_STREAM = 1 << 8,     /* someone watches the output: send it at once, and past its first half */
    RUN_PERSIST = 1 << 9,    /* with RUN_PYTHON: use the lasting interpreter. A block says that it lives on */
    RUN_IN_SHELL = 1 << 12,  /* argv begins with the `shell`, so it is a FAULT if that is missing */
};

struct frame_run {
    uint64_t flags;
    uint64_t max_output_bytes; /* of each stream: its first half and last half are sent */
    uint64_t max_file_bytes;   /* of all that the globs match, names included */
    uint64_t max_cpu_us;       /* of all its processes, which are then killed; 0 for no limit */
};

enum frame_exit_flag {
    EXIT_CANCELLED = 1 << 0,   /* CANCEL found the main process still running, or not yet started */
    EXIT_OOM = 1 << 1,         /* the call failed, and the kernel killed something for memory meanwhile */
    EXIT_UNKNOWN = 1 << 2,     /* the call's keeper was killed, so the status and the figures are lost */
    EXIT_NOT_STARTED = 1 << 3, /* no program ran */
    EXIT_CPU_LIMIT = 1 << 4,   /* it went over max_cpu_us, whether or not it was caught in time */
};

struct frame_exit {
    uint32_t flags;
    uint16_t code;   /* as a shell gives it: 128 plus the signal, 127 not found, 126 not executable */
    uint16_t signal; /* that ended the main process, or 0 */
    uint64_t cpu_us;
    uint64_t peak_memory_bytes;
};

#define FRAME_PROCESS_PREFIX "p" /* before an id, so that nobody takes it for a PID */

struct frame_inquiry {
    uint64_t id;
    uint64_t offsets[FRAME_STREAMS];
    uint64_t wait_us;
    uint32_t max_bytes; /* of each stream */
    uint32_t kills;     /* end the process, and read nothing */
};

/* How far a read of one stream got. */
struct frame_place {
    uint64_t offset;
    uint64_t dropped; /* bytes on the way there that could not be given */
    uint64_t more;    /* not 0 if it stopped for lack of room */
};

struct frame_process {
    uint64_t id;
    uint64_t running;
    struct frame_exit exit; /* if it is not */
    struct frame_place places[FRAME_STREAMS];
};

struct frame {
    enum frame_type type; /* 0 if none has arrived yet */
    unsigned flags;
    uint32_t call;
    struct slice payload;
    struct slice whole; /* with its header */
};

/* Takes the first frame off `input`. If that is incomplete, leaves `input` and sets the type to 0. */
bool frame_take(struct slice *input, struct frame *frame, struct error *err);

/* Copies a fixed prefix out of the payload, and drops it there. Returns false if the payload is too short. */
bool frame_take_prefix(struct frame *frame, void *prefix, size_t size);

/* Appends a value as one frame, or as several joined by FRAME_MORE. */
void frame_put(struct buf *out, enum frame_type type, uint32_t call, struct slice value);

/* Appends one frame. The two parts together must fit in it. */
void frame_put_prefixed(struct buf *out, enum frame_type type, uint32_t call, struct slice prefix,
                        struct slice rest);

/* Gives each of the whole frames in `frames` another call id. */
void frame_readdress(char *frames, size_t size, uint32_t call);

#define BYTES_OF(object) ((struct slice){(const char *)&(object), sizeof(object)})
