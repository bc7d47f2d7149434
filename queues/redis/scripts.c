#include "queues/redis/scripts.h"

/* The assembler finds the files on the include path. */
#define EMBED(name)                                                                                          \
    __asm__(".pushsection .rodata\n"                                                                         \
            ".globl " #name "_lua\n" #name "_lua:\n"                                                         \
            ".incbin \"queues/redis/prelude.lua\"\n"                                                         \
            ".incbin \"queues/redis/" #name ".lua\"\n"                                                       \
            ".byte 0\n"                                                                                      \
            ".popsection");                                                                                  \
    extern const char name##_lua[]

EMBED(prepare);
EMBED(reclaim);
EMBED(commit);
EMBED(tidy);
EMBED(leave);

const char *const redis_queue_scripts[SCRIPT_COUNT] = {
    [SCRIPT_PREPARE] = prepare_lua, [SCRIPT_RECLAIM] = reclaim_lua, [SCRIPT_COMMIT] = commit_lua,
    [SCRIPT_TIDY] = tidy_lua,       [SCRIPT_LEAVE] = leave_lua,
};
