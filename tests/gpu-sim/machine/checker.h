// Checks each access of a kernel: its address space, bounds and alignment, that what it reads has
// been written, and that it races with no other.
#pragma once

#include <stddef.h>

#include "machine/memory.h"
#include "machine/scheduler.h"
#include "machine/settings.h"

#pragma GCC visibility push(hidden)
namespace sim {

struct Access {
    enum Kind { READ, WRITE, MATRIX_READ };

    const void* address;
    // 1, 2, 4, 8 or 16.
    size_t bytes;
    Kind kind;
    // The return address in the kernel.
    const void* code;
};

// "read of 4 bytes at offset 8 of 64 in shared memory". Valid until the next call.
const char* describe(const Region& region, const Access& access);

void check_access(const Access& access);

inline bool watching() { return settings.checks || settings.profile || settings.traffic; }

// Most calls are for a thread's own arrays, and end here.
[[gnu::always_inline]] inline void check(const void* address, size_t bytes, Access::Kind kind,
                                         const void* code) {
    if (uintptr_t(address) - uintptr_t(running.stacks) >= running.stack_bytes && watching()) {
        check_access({address, bytes, kind, code});
    }
}

void check_matrix_row(const void* row, const void* code);

// Between these two the destination may change at any time, so nothing else may touch it.
void check_copy_start(void* shared, const void* global, bool valid, const void* code);
void check_copy_landing(void* shared, const void* code);

}  // namespace sim
#pragma GCC visibility pop
