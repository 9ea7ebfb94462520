// Each wrapper of ptx.cuh, alone, between plain row-major arrays. src/backend/cuda/wrappers.rs
// compares the results with plain loops, which on hardware reveals a wrong instruction or layout.
// Every kernel is one warp.
#include "ptx.cuh"

namespace lone {

constexpr int WARP = 32;

// d[16][8] += a[16][16] b[8][16]^T, where a and b are pairs of f16 or of bf16.
template <bool F16>
__device__ __forceinline__ void multiply(const uint32_t* a, const uint32_t* b, float* d) {
    const int g = threadIdx.x / 4, t = threadIdx.x % 4;
    const uint32_t fragment[4] = {a[g * 8 + t], a[(g + 8) * 8 + t], a[g * 8 + t + 4],
                                  a[(g + 8) * 8 + t + 4]};
    float* upper = d + g * 8 + 2 * t;
    float* lower = upper + 8 * 8;
    float sums[4] = {upper[0], upper[1], lower[0], lower[1]};
    if (F16) {
        mma_f16(sums, fragment, b[g * 8 + t], b[g * 8 + t + 4]);
    } else {
        mma_bf16(sums, fragment, b[g * 8 + t], b[g * 8 + t + 4]);
    }
    store(upper, make_float2(sums[0], sums[1]));
    store(lower, make_float2(sums[2], sums[3]));
}

extern "C" __global__ void __launch_bounds__(WARP)
    lone_mma_bf16(const uint32_t* a, const uint32_t* b, float* d) {
    multiply<false>(a, b, d);
}

extern "C" __global__ void __launch_bounds__(WARP)
    lone_mma_f16(const uint32_t* a, const uint32_t* b, float* d) {
    multiply<true>(a, b, d);
}

// d[8][8] += a[8][4] b[8][4]^T.
extern "C" __global__ void __launch_bounds__(WARP)
    lone_mma_f64(const double* a, const double* b, double* d) {
    const int g = threadIdx.x / 4, t = threadIdx.x % 4;
    const double2 before = load<double2>(d + g * 8 + 2 * t);
    double sums[2] = {before.x, before.y};
    mma_f64(sums, a[g * 4 + t], b[g * 4 + t]);
    store(d + g * 8 + 2 * t, make_double2(sums[0], sums[1]));
}

// Copies from[4][8][8] of 16-bit values, or transposes each of the four matrices. The rows lie in
// shared memory in reverse, so that each lane's address matters.
extern "C" __global__ void __launch_bounds__(WARP)
    lone_ldmatrix(const uint4* from, int transpose, uint32_t* to) {
    uint4* row = dynamic_shared<uint4>() + (WARP - 1 - threadIdx.x);
    store(row, load<uint4>(from + threadIdx.x));
    __syncwarp();
    uint32_t fragments[4];
    if (transpose) {
        ldmatrix_x4_trans(fragments, row);
    } else {
        ldmatrix_x4(fragments, row);
    }
#pragma unroll
    for (int matrix = 0; matrix < 4; ++matrix) to[matrix * WARP + threadIdx.x] = fragments[matrix];
}

// to[i] = i < valid ? from[i] : 0 for 64 chunks, as two groups. Shared memory starts as all ones,
// so that a copy that has not landed or has not written its zeros shows.
extern "C" __global__ void __launch_bounds__(WARP)
    lone_cp_async(const uint4* from, int valid, uint4* to) {
    uint4* staged = dynamic_shared<uint4>();
    const int first = threadIdx.x, second = first + WARP;
    for (int i = first; i < 2 * WARP; i += WARP) {
        store(staged + i, make_uint4(~0u, ~0u, ~0u, ~0u));
        cp_async_16(staged + i, from + i, i < valid);
        cp_async_commit();
    }
    cp_async_wait<1>();
    store(to + first, load<uint4>(staged + first));
    cp_async_wait<0>();
    store(to + second, load<uint4>(staged + second));
}

extern "C" __global__ void __launch_bounds__(WARP)
    lone_pack_bf16(const float2* from, int count, uint32_t* to) {
    for (int i = threadIdx.x; i < count; i += WARP) to[i] = pack_bf16(from[i].x, from[i].y);
}

extern "C" __global__ void __launch_bounds__(WARP)
    lone_pack_f16(const float2* from, int count, uint32_t* to) {
    for (int i = threadIdx.x; i < count; i += WARP) to[i] = pack_f16(from[i].x, from[i].y);
}

extern "C" __global__ void __launch_bounds__(WARP)
    lone_unpack_f16(const uint32_t* from, int count, float2* to) {
    for (int i = threadIdx.x; i < count; i += WARP) to[i] = unpack_f16(from[i]);
}

extern "C" __global__ void __launch_bounds__(WARP)
    lone_exp2(const float* from, int count, float* to) {
    for (int i = threadIdx.x; i < count; i += WARP) to[i] = exp2_approx(from[i]);
}

}  // namespace lone
