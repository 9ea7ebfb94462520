// The GPU_SIM_* environment variables, read when the library is loaded.
#pragma once

#include <stddef.h>

namespace sim {

struct Chip {
    const char* architecture;
    int major, minor;
    int multiprocessors;
    // What a block may opt in to.
    size_t shared_limit;
};

struct Settings {
    Chip chip;
    size_t memory;
    bool checks;
    // Files to write at exit, or null.
    const char* counters;
    const char* profile;
    const char* traffic;
    // A directory to write into at exit, or null.
    const char* coverage;
};

extern const Settings settings __attribute__((visibility("hidden")));

}  // namespace sim
