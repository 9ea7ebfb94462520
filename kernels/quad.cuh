// Four consecutive values of a row, which is what a thread takes at a time: a warp then reads f32
// with 16-byte loads, and touches only whole sectors in any element type.
#pragma once

#include "common.cuh"

constexpr int QUAD = 4;

// This mirrors Element in src/backend/cuda/runtime/blas.rs.
enum class Element : uint32_t { BF16, F16, F32 };

__device__ __forceinline__ float4 splat(float x) { return make_float4(x, x, x, x); }

__device__ __forceinline__ float4 operator+(float4 a, float4 b) {
    return make_float4(a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w);
}

__device__ __forceinline__ float4 operator-(float4 a, float4 b) {
    return make_float4(a.x - b.x, a.y - b.y, a.z - b.z, a.w - b.w);
}

__device__ __forceinline__ float4 operator*(float4 a, float4 b) {
    return make_float4(a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w);
}

__device__ __forceinline__ float4 operator*(float4 a, float b) { return a * splat(b); }

__device__ __forceinline__ float sum_of_squares(float4 a) {
    return a.x * a.x + a.y * a.y + a.z * a.z + a.w * a.w;
}

template <class Combine>
__device__ __forceinline__ float reduce_magnitudes(float4 a, Combine combine) {
    return combine(combine(fabsf(a.x), fabsf(a.y)), combine(fabsf(a.z), fabsf(a.w)));
}

// `narrow` and `widen` convert between f32 and a 16-bit element type.
template <Element E>
__device__ __forceinline__ uint2 narrow(float4 a) {
    if (E == Element::F16) return make_uint2(pack_f16(a.x, a.y), pack_f16(a.z, a.w));
    return make_uint2(pack_bf16(a.x, a.y), pack_bf16(a.z, a.w));
}

template <Element E>
__device__ __forceinline__ float4 widen(uint2 a) {
    if (E == Element::F16) {
        const float2 first = unpack_f16(a.x), second = unpack_f16(a.y);
        return make_float4(first.x, first.y, second.x, second.y);
    }
    return make_float4(__uint_as_float(a.x << 16), __uint_as_float(a.x & 0xffff0000u),
                       __uint_as_float(a.y << 16), __uint_as_float(a.y & 0xffff0000u));
}

// The quad at an offset, in elements, of values of any type.
__device__ __forceinline__ float4 load_quad(const void* values, Element element, size_t offset) {
    if (element == Element::F32) return load<float4>(static_cast<const float*>(values) + offset);
    const uint2 bits = load<uint2>(static_cast<const uint16_t*>(values) + offset);
    return element == Element::F16 ? widen<Element::F16>(bits) : widen<Element::BF16>(bits);
}

// The low part of a split value: what rounding to the high part has lost.
template <Element E>
__device__ __forceinline__ uint2 low_part(float4 a) {
    return narrow<E>(a - widen<E>(narrow<E>(a)));
}

// Stores the high part at `to` and, unless `low` is 0, the low part so many elements later.
template <Element E>
__device__ __forceinline__ void store_parts(uint16_t* to, size_t low, float4 a) {
    store(to, narrow<E>(a));
    if (low) store(to + low, low_part<E>(a));
}
