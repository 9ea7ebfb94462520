#include "machine/fault.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "machine/scheduler.h"

namespace sim {

// EX_SOFTWARE, which no panic or ordinary failure of the command exits with.
constexpr int FAULT_STATUS = 70;

void fault(const char* kind, const void* code, const char* format, ...) {
    fprintf(stderr, "gpu-sim: %s: ", kind);
    va_list details;
    va_start(details, format);
    vfprintf(stderr, format, details);
    va_end(details);
    fputc('\n', stderr);
    if (running.kernel) {
        fprintf(stderr, "  in kernel %s, block (%u, %u, %u), thread %d\n", running.kernel->name,
                block_index.x, block_index.y, block_index.z, running.thread);
    }
    if (code) fprintf(stderr, "  at %s\n", source_of(code));
    _exit(FAULT_STATUS);
}

const char* source_of(const void* code) {
    static char chain[1024];
    Dl_info library;
    if (!dladdr(code, &library)) return "an unknown place";
    // One byte back, inside the call.
    const size_t offset =
        static_cast<const char*>(code) - static_cast<char*>(library.dli_fbase) - 1;
    snprintf(chain, sizeof chain, "offset %#zx", offset);

    // addr2line comes with the linker.
    char line[4200];
    snprintf(line, sizeof line, "addr2line -i -e '%s' %#zx 2>/dev/null", library.dli_fname, offset);
    FILE* lines = popen(line, "r");
    if (!lines) return chain;
    size_t length = 0;
    while (fgets(line, sizeof line, lines) && length < sizeof chain) {
        char* name = strrchr(line, '/');
        if (!name || strstr(line, "gpu-sim/device/")) continue;
        name[strcspn(name, " \n")] = '\0';
        length +=
            snprintf(chain + length, sizeof chain - length, "%s%s", length ? " < " : "", name + 1);
    }
    pclose(lines);
    return chain;
}

}  // namespace sim
