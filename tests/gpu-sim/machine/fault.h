// How the simulator reports a fault.
#pragma once

#include <stddef.h>

namespace sim {

// Prints the fault, with the running kernel, block and thread if there is one, and ends the
// process. `code` is a return address in the kernel, or null.
[[noreturn, gnu::cold, gnu::format(printf, 3, 4)]] void fault(const char* kind, const void* code,
                                                              const char* format, ...);

// "file:line < file:line" for a return address in a kernel, the innermost inlined call first.
// Valid until the next call.
const char* source_of(const void* code);

}  // namespace sim
