// The host twins of kernels/ptx.cuh, which documents them. Part of cuda.h.
#pragma once

// Makes the real header expand to nothing.
#define GRAMLENS_PTX_CUH

template <class T>
__forceinline__ T* dynamic_shared() {
    return static_cast<T*>(sim::shared_memory());
}

// g++ would split a copied struct into its fields, and hide the width of the access.
template <class T>
__forceinline__ T load(const void* from) {
    if constexpr (alignof(T) == 16) {
        return __builtin_bit_cast(T, sim::load_16(from));
    } else if constexpr (alignof(T) == 8) {
        return __builtin_bit_cast(T, sim::load_8(from));
    } else {
        return *static_cast<const T*>(from);
    }
}

template <class T>
__forceinline__ void store(void* to, T value) {
    if constexpr (alignof(T) == 16) {
        sim::store_16(to, __builtin_bit_cast(sim::Bits128, value));
    } else if constexpr (alignof(T) == 8) {
        sim::store_8(to, __builtin_bit_cast(uint64_t, value));
    } else {
        *static_cast<T*>(to) = value;
    }
}

__forceinline__ void mma_halves(sim::Half half, float (&d)[4], const uint32_t (&a)[4], uint2 b,
                                sim::Site site) {
    const float4 sums =
        sim::mma_m16n8k16(half, {a[0], a[1], a[2], a[3]}, b, {d[0], d[1], d[2], d[3]}, site);
    d[0] = sums.x, d[1] = sums.y, d[2] = sums.z, d[3] = sums.w;
}

__forceinline__ void mma_bf16(float (&d)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1,
                              SIM_SITE) {
    mma_halves(sim::Half::BF16, d, a, {b0, b1}, site);
}

__forceinline__ void mma_f16(float (&d)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1,
                             SIM_SITE) {
    mma_halves(sim::Half::F16, d, a, {b0, b1}, site);
}

__forceinline__ void mma_f64(double (&d)[2], double a, double b, SIM_SITE) {
    const double2 sums = sim::mma_m8n8k4(a, b, {d[0], d[1]}, site);
    d[0] = sums.x, d[1] = sums.y;
}

__forceinline__ void ldmatrix_x4(uint32_t (&r)[4], const void* shared_row, SIM_SITE) {
    const uint4 fragments = sim::load_matrices(shared_row, false, site);
    r[0] = fragments.x, r[1] = fragments.y, r[2] = fragments.z, r[3] = fragments.w;
}

__forceinline__ void ldmatrix_x4_trans(uint32_t (&r)[4], const void* shared_row, SIM_SITE) {
    const uint4 fragments = sim::load_matrices(shared_row, true, site);
    r[0] = fragments.x, r[1] = fragments.y, r[2] = fragments.z, r[3] = fragments.w;
}

__forceinline__ void cp_async_16(void* shared, const void* global, bool valid) {
    sim::start_copy(shared, global, valid);
}

__forceinline__ void cp_async_commit() { sim::commit_copies(); }

template <int N>
__forceinline__ void cp_async_wait() {
    sim::wait_for_copies(N);
}

__forceinline__ uint32_t pack_bf16(float low, float high) {
    return sim::to_bf16(low) | uint32_t{sim::to_bf16(high)} << 16;
}

__forceinline__ uint32_t pack_f16(float low, float high) {
    return sim::to_f16(low) | uint32_t{sim::to_f16(high)} << 16;
}

__forceinline__ float2 unpack_f16(uint32_t pair) {
    return {sim::from_f16(pair), sim::from_f16(pair >> 16)};
}

__forceinline__ float exp2_approx(float x) { return x < -126.0f ? 0.0f : exp2f(x); }
