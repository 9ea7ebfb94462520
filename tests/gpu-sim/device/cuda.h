// The part of CUDA C++ that the kernels use, for g++. What is missing here (static shared memory,
// atomics, partial masks) is missing on purpose: the checker could not vouch for it.
#pragma once

#include <math.h>

#include "device/halves.h"
#include "device/instructions.h"
#include "device/kernel.h"

#define __device__
#define __host__
#ifdef SIM_COVERAGE
// Only an ordinary inline function is kept, and so reported, when nothing calls it.
#define __forceinline__ inline
#else
#define __forceinline__ inline __attribute__((always_inline))
#endif
#define __align__(bytes) __attribute__((aligned(bytes)))

// The scheduler rewrites these whenever it switches threads. To one thread they are constant, and
// saying so keeps the memory hooks off them.
#pragma GCC visibility push(hidden)
extern const uint3 threadIdx asm("sim_thread_index");
// For coverage `run` replaces each read of an axis, so any other use must not compile.
#ifndef SIM_COVERAGE
extern const uint3 blockIdx asm("sim_block_index");
#endif
extern const uint3 blockDim asm("sim_block_size");
extern const uint3 gridDim asm("sim_grid_size");
#pragma GCC visibility pop

#define SIM_SITE sim::Site site = sim::Site::here()

__forceinline__ void __syncthreads(SIM_SITE) { sim::sync_threads(site); }
__forceinline__ void __syncwarp(unsigned mask = ~0u, SIM_SITE) { sim::sync_warp(mask, site); }

namespace sim {

__forceinline__ int own_lane() {
    return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % WARP;
}

template <class T>
__forceinline__ T from_lane(unsigned mask, T value, int source, Site site) {
    if constexpr (sizeof(T) == 8) {
        return __builtin_bit_cast(T,
                                  shuffle(mask, __builtin_bit_cast(uint64_t, value), source, site));
    } else {
        const uint32_t bits = shuffle(mask, __builtin_bit_cast(uint32_t, value), source, site);
        return __builtin_bit_cast(T, bits);
    }
}

}  // namespace sim

// A `width` under 32 splits the warp into segments. A lane whose source is out of range keeps its
// own value.
template <class T>
__forceinline__ T __shfl_sync(unsigned mask, T value, int source, int width = 32, SIM_SITE) {
    return sim::from_lane(mask, value, (sim::own_lane() & -width) | (source & (width - 1)), site);
}

template <class T>
__forceinline__ T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32, SIM_SITE) {
    const int lane = sim::own_lane(), source = lane ^ (flip & 31);
    return sim::from_lane(mask, value, source <= (lane | (width - 1)) ? source : lane, site);
}

template <class T>
__forceinline__ T __shfl_down_sync(unsigned mask, T value, unsigned by, int width = 32, SIM_SITE) {
    const int lane = sim::own_lane(), source = lane + (by & 31);
    return sim::from_lane(mask, value, source <= (lane | (width - 1)) ? source : lane, site);
}

template <class T>
__forceinline__ T __shfl_up_sync(unsigned mask, T value, unsigned by, int width = 32, SIM_SITE) {
    const int lane = sim::own_lane(), source = lane - int(by & 31);
    return sim::from_lane(mask, value, source >= (lane & -width) ? source : lane, site);
}

__forceinline__ unsigned __ballot_sync(unsigned mask, int vote, SIM_SITE) {
    return sim::ballot(mask, vote, site);
}
__forceinline__ int __any_sync(unsigned mask, int vote, SIM_SITE) {
    return sim::ballot(mask, vote, site) != 0;
}
__forceinline__ int __all_sync(unsigned mask, int vote, SIM_SITE) {
    return sim::ballot(mask, vote, site) == ~0u;
}

__forceinline__ unsigned __float_as_uint(float x) { return sim::bits_of(x); }
__forceinline__ float __uint_as_float(unsigned x) { return sim::float_of(x); }
__forceinline__ int __float_as_int(float x) { return sim::bits_of(x); }
__forceinline__ float __int_as_float(int x) { return sim::float_of(x); }
__forceinline__ long long __double_as_longlong(double x) {
    return __builtin_bit_cast(long long, x);
}
__forceinline__ double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }

__forceinline__ int __popc(unsigned x) { return __builtin_popcount(x); }
__forceinline__ int __ffs(int x) { return __builtin_ffs(x); }
__forceinline__ int __clz(int x) { return x ? __builtin_clz(x) : 32; }

// Each of the selector's four low nibbles picks one of the eight bytes, by its three low bits.
__forceinline__ unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
    const uint64_t bytes = uint64_t{high} << 32 | low;
    const auto picked = [=](int i) { return unsigned(bytes >> 8 * (selector >> 4 * i & 7)) & 255; };
    return picked(0) | picked(1) << 8 | picked(2) << 16 | picked(3) << 24;
}

// Mixed types convert as in arithmetic, and a NaN loses to a number, as in CUDA's overloads.
template <class A, class B>
__forceinline__ auto min(A a, B b) {
    const decltype(a + b) x = a, y = b;
    return x < y || y != y ? x : y;
}

template <class A, class B>
__forceinline__ auto max(A a, B b) {
    const decltype(a + b) x = a, y = b;
    return x > y || y != y ? x : y;
}

__forceinline__ float rsqrtf(float x) { return 1.0f / sqrtf(x); }
__forceinline__ double rsqrt(double x) { return 1.0 / sqrt(x); }

// The hardware's quotient is zero, or NaN, when the divisor's reciprocal is subnormal.
__forceinline__ float __fdividef(float x, float y) {
    return fabsf(y) > 0x1p126f ? x * 0.0f : x / y;
}

// glibc declares these names but does not export them.
#define __expf(x) expf(x)
#define __logf(x) logf(x)
#define __log2f(x) log2f(x)

#include "device/ptx.h"
