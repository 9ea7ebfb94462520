// The types that kernels and the simulated machine share.
#pragma once

#include <stddef.h>
#include <stdint.h>

struct uint3 {
    unsigned x, y, z;
};

#define SIM_VECTOR2(name, T)             \
    struct alignas(2 * sizeof(T)) name { \
        T x, y;                          \
    };                                   \
    [[gnu::always_inline]] inline name make_##name(T x, T y) { return {x, y}; }

#define SIM_VECTOR4(name, T)  \
    struct alignas(16) name { \
        T x, y, z, w;         \
    };                        \
    [[gnu::always_inline]] inline name make_##name(T x, T y, T z, T w) { return {x, y, z, w}; }

SIM_VECTOR2(int2, int)
SIM_VECTOR2(uint2, unsigned)
SIM_VECTOR2(float2, float)
SIM_VECTOR2(double2, double)
SIM_VECTOR4(int4, int)
SIM_VECTOR4(uint4, unsigned)
SIM_VECTOR4(float4, float)

namespace sim {

constexpr int WARP = 32;

using Bits128 = unsigned __int128;

// A place in a kernel's source. Threads meet only if they wait at the same one. An address in the
// code would not do: the compiler may copy one barrier into both arms of a branch.
struct Site {
    const char* file;
    int line;

    // As a default argument, the caller's place.
    [[gnu::always_inline]] static Site here(const char* file = __builtin_FILE(),
                                            int line = __builtin_LINE()) {
        return {file, line};
    }
};

}  // namespace sim
