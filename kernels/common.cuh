// What kernels of every kind need. All .cu files are compiled as one, so each keeps its own names
// in a namespace.
#pragma once

#include "ptx.cuh"

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffffu;

// Consecutive entries of a list, as in src/plan/list.rs.
struct Stretch {
    uint32_t start, len;
};

// This gives the same numbers as `split_mix` in src/backend/matrix.rs.
__device__ __forceinline__ uint64_t split_mix(uint64_t seed, uint64_t index) {
    uint64_t z = seed + (index + 1) * 0x9e3779b97f4a7c15;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    return (z ^ (z >> 27)) * 0x94d049bb133111eb;
}

struct Sum {
    template <class T>
    __device__ __forceinline__ T operator()(T a, T b) const {
        return a + b;
    }
};

// In Max and Min a NaN loses to a number.
struct Max {
    template <class T>
    __device__ __forceinline__ T operator()(T a, T b) const {
        return max(a, b);
    }
};

struct Min {
    template <class T>
    __device__ __forceinline__ T operator()(T a, T b) const {
        return min(a, b);
    }
};

// Combines the values of each aligned group of LANES lanes, and gives every lane of the group the
// same bits. The whole warp calls it.
template <int LANES = WARP, class T, class Combine>
__device__ __forceinline__ T warp_reduce(T value, Combine combine) {
#pragma unroll
    for (int distance = LANES / 2; distance > 0; distance /= 2) {
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
    }
    return value;
}

// Combines the values of a block of whole warps, which all call it. `scratch` is shared memory with
// room for a value of each warp. It takes one barrier, so the next call needs other scratch or a
// barrier.
template <class T, class Combine>
__device__ __forceinline__ T block_reduce(T value, Combine combine, T* scratch) {
    value = warp_reduce(value, combine);
    if (threadIdx.x % WARP == 0) scratch[threadIdx.x / WARP] = value;
    __syncthreads();
    value = scratch[0];
    for (unsigned warp = 1; warp < blockDim.x / WARP; ++warp) value = combine(value, scratch[warp]);
    return value;
}
