#include "guest/binary.h"

/* The assembler looks for the file from the top of the build tree. */
__asm__(".pushsection .rodata\n"
        "guest_binary_start:\n"
        ".incbin \"src/guest/toolq-guest\"\n"
        "guest_binary_end:\n"
        ".popsection");

extern const char guest_binary_start[] __attribute__((visibility("hidden")));
extern const char guest_binary_end[] __attribute__((visibility("hidden")));

struct slice guest_binary(void)
{
    return (struct slice){guest_binary_start, (size_t)(guest_binary_end - guest_binary_start)};
}
