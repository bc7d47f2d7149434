#include "guest/binary.h"

/* Defines NAME_binary(). The assembler looks for the file from the top of the build tree. */
#define EMBED(name)                                                                                          \
    __asm__(".pushsection .rodata\n" #name "_start:\n"                                                       \
            ".incbin \"src/guest/toolq-" #name "\"\n" #name "_end:\n"                                        \
            ".popsection");                                                                                  \
    extern const char name##_start[] __attribute__((visibility("hidden")));                                  \
    extern const char name##_end[] __attribute__((visibility("hidden")));                                    \
    struct slice name##_binary(void)                                                                         \
    {                                                                                                        \
        return (struct slice){name##_start, (size_t)(name##_end - name##_start)};                            \
    }

EMBED(guest)
EMBED(usher)
