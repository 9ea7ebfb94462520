// All inline PTX, as wrappers that sm_80 and later run. Each has a host twin in
// tests/gpu-sim/device/ptx.h, which takes this file's place by defining its guard, and a kernel in
// wrappers.cu, which checks it on hardware. Add all three together.
//
// In the fragment layouts, g = lane / 4 and t = lane % 4. A register of two 16-bit values holds
// the first in its low half. `mma` and `ldmatrix` need all 32 lanes at the same call.
#ifndef GRAMLENS_PTX_CUH
#define GRAMLENS_PTX_CUH

#include <stdint.h>

// The block's shared memory, as much as the launch asked for, aligned to 16 bytes.
template <class T>
__device__ __forceinline__ T* dynamic_shared() {
    extern __shared__ __align__(16) unsigned char dynamic_shared_bytes[];
    return reinterpret_cast<T*>(dynamic_shared_bytes);
}

// One vector access to global or shared memory. The address must be aligned to sizeof(T).
template <class T>
__device__ __forceinline__ T load(const void* from) {
    return *static_cast<const T*>(from);
}

template <class T>
__device__ __forceinline__ void store(void* to, T value) {
    *static_cast<T*>(to) = value;
}

namespace ptx {

__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
    return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

}  // namespace ptx

// D[16][8] += A[16][16] B[16][8], from bf16 to f32.
//   a[0] = A[g][2t, 2t+1]        a[2] = A[g][2t+8, 2t+9]
//   a[1] = A[g+8][2t, 2t+1]      a[3] = A[g+8][2t+8, 2t+9]
//   b0   = B[2t, 2t+1][g]        b1   = B[2t+8, 2t+9][g]
//   d[0, 1] = D[g][2t, 2t+1]     d[2, 3] = D[g+8][2t, 2t+1]
__device__ __forceinline__ void mma_bf16(float (&d)[4], const uint32_t (&a)[4], uint32_t b0,
                                         uint32_t b1) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// This is mma_bf16 for f16 factors.
__device__ __forceinline__ void mma_f16(float (&d)[4], const uint32_t (&a)[4], uint32_t b0,
                                        uint32_t b1) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// D[8][8] += A[8][4] B[4][8] in f64.
//   a = A[g][t]     b = B[t][g]     d[0, 1] = D[g][2t, 2t+1]
__device__ __forceinline__ void mma_f64(double (&d)[2], double a, double b) {
    asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
                 : "+d"(d[0]), "+d"(d[1])
                 : "d"(a), "d"(b));
}

// Loads four 8 x 8 matrices of 16-bit values from shared memory. Lane 8i + j gives the address of
// row j of matrix i, aligned to 16 bytes, and r[i] = Mi[g][2t, 2t+1].
__device__ __forceinline__ void ldmatrix_x4(uint32_t (&r)[4], const void* shared_row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(ptx::shared_address(shared_row))
                 : "memory");
}

// This is ldmatrix_x4 with each matrix transposed: r[i] = Mi[2t, 2t+1][g].
__device__ __forceinline__ void ldmatrix_x4_trans(uint32_t (&r)[4], const void* shared_row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(ptx::shared_address(shared_row))
                 : "memory");
}

// Starts a copy of 16 aligned bytes past L1. Unless `valid`, it reads nothing and writes zeros.
__device__ __forceinline__ void cp_async_16(void* shared, const void* global, bool valid) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"(ptx::shared_address(shared)), "l"(__cvta_generic_to_global(global)),
                   "r"(valid ? 16 : 0)
                 : "memory");
}

// Closes a group, perhaps an empty one, of the copies that this thread has started.
__device__ __forceinline__ void cp_async_commit() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits for all but this thread's N latest groups. Other threads see the bytes after a barrier.
template <int N>
__device__ __forceinline__ void cp_async_wait() {
    asm volatile("cp.async.wait_group %0;" : : "n"(N) : "memory");
}

// Both round to nearest, ties to even. `cvt` puts its first source in the high half.
__device__ __forceinline__ uint32_t pack_bf16(float low, float high) {
    uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

__device__ __forceinline__ uint32_t pack_f16(float low, float high) {
    uint32_t pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

// Unpacks two f16 values. The result's x is the low half.
__device__ __forceinline__ float2 unpack_f16(uint32_t pair) {
    float2 values;
    asm("{ .reg .b16 low, high; mov.b32 {low, high}, %2; "
        "cvt.f32.f16 %0, low; cvt.f32.f16 %1, high; }"
        : "=f"(values.x), "=f"(values.y)
        : "r"(pair));
    return values;
}

// 2^x within 2 ulp, in one instruction. Zero for -inf, and where the result would be subnormal.
__device__ __forceinline__ float exp2_approx(float x) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
    return power;
}

#endif
