#include "machine/settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

namespace sim {
namespace {

// An H100, an RTX 4090, an A100, and a T4, which gramlens must turn down.
constexpr Chip CHIPS[] = {
    {"sm_90", 9, 0, 132, 227 << 10},
    {"sm_89", 8, 9, 128, 99 << 10},
    {"sm_80", 8, 0, 108, 163 << 10},
    {"sm_75", 7, 5, 40, 64 << 10},
};

const char* variable(const char* name, const char* otherwise) {
    const char* value = getenv(name);
    return value && *value ? value : otherwise;
}

[[noreturn]] void reject(const char* name, const char* expected) {
    fprintf(stderr, "gpu-sim: %s=%s: expected %s\n", name, getenv(name), expected);
    _exit(2);
}

Chip read_chip(const char* name) {
    for (const Chip& chip : CHIPS) {
        if (strcmp(chip.architecture, variable(name, "sm_90")) == 0) return chip;
    }
    reject(name, "sm_90, sm_89, sm_80 or sm_75");
}

size_t read_mebibytes(const char* name) {
    char* end;
    const size_t mebibytes = strtoull(variable(name, "8192"), &end, 10);
    if (*end || mebibytes > 128 << 10) reject(name, "a number of MiB up to 131072");
    return mebibytes << 20;
}

bool read_switch(const char* name) {
    const char* value = variable(name, "1");
    if (strcmp(value, "0") != 0 && strcmp(value, "1") != 0) reject(name, "0 or 1");
    return *value == '1';
}

}  // namespace

// Before the other statics, some of which depend on it.
[[gnu::init_priority(101)]] const Settings settings = {
    read_chip("GPU_SIM_CHIP"),
    read_mebibytes("GPU_SIM_MEMORY_MIB"),
    read_switch("GPU_SIM_CHECKS"),
    variable("GPU_SIM_COUNTERS", nullptr),
    variable("GPU_SIM_PROFILE", nullptr),
    variable("GPU_SIM_TRAFFIC", nullptr),
    variable("GPU_SIM_COVERAGE", nullptr),
};

}  // namespace sim
