// The numbers that a pass leaves, as in src/backend/measures.rs.
#pragma once

#include "common.cuh"

constexpr double JITTER = 1e-12;

struct Measures {
    double hidden, entropy, attention, pivot;
};

// What stands for a value that does not exist.
__device__ __forceinline__ double missing() { return __longlong_as_double(0x7ff8000000000000); }
