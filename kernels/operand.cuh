// The two ends of a weight product: how a kernel writes its operand, and how one reads its result.
// src/backend/cuda/operand.rs has the same structs, and says which form serves which weights.
#pragma once

#include "quad.cuh"

// values[part][row][width]. In f16 each row is divided by its entry of `scales`. Where that is
// null, there is one part, and every value is multiplied by `inverse_scale`.
struct Operand {
    void* values;
    float* scales;
    // The number of elements from the high part to the low one, or 0 if there is only one part.
    size_t low;
    uint32_t width;
    Element element;
    float inverse_scale;
    uint32_t padding;
};

// values[part][row][width], as cuBLAS left them. The other pointers are null where not needed. In
// f16 there is one part, and `scale` stands for the scales of both rows and columns.
struct Product {
    const void* values;
    const float *row_scales, *column_scales, *bias;
    size_t low, width;
    Element element;
    float scale;
};

// Stores four values. It cannot serve an operand with row scales, which depend on the whole row.
__device__ __forceinline__ void store_operand(const Operand& to, size_t row, int column,
                                              float4 values) {
    const size_t at = row * to.width + column;
    if (to.element == Element::F16) {
        store(static_cast<uint16_t*>(to.values) + at,
              narrow<Element::F16>(values * to.inverse_scale));
    } else if (to.element == Element::BF16) {
        store_parts<Element::BF16>(static_cast<uint16_t*>(to.values) + at, to.low, values);
    } else {
        store(static_cast<float*>(to.values) + at, values);
    }
}

// What a row's values are multiplied by on their way to f16, once its scale is chosen.
__device__ __forceinline__ float inverse_row_scale(const Operand& of, size_t row) {
    return of.scales ? 1 / of.scales[row] : of.inverse_scale;
}

// The first column of a thread, and the step to its next, when a block works on one row.
__device__ __forceinline__ int first_column() { return QUAD * threadIdx.x; }
__device__ __forceinline__ int column_step() { return QUAD * blockDim.x; }

// The whole block stores a row, in any form. `quad_at(column)` gives the values, and may be asked
// twice. `scratch` is for `block_reduce`.
template <class QuadAt>
__device__ __forceinline__ void store_operand_row(const Operand& to, size_t row, float* scratch,
                                                  QuadAt quad_at) {
    const int width = to.width;
    if (!to.scales) {
        for (int column = first_column(); column < width; column += column_step()) {
            store_operand(to, row, column, quad_at(column));
        }
        return;
    }
    float largest = 0x1p-100f;
    for (int column = first_column(); column < width; column += column_step()) {
        largest = max(largest, reduce_magnitudes(quad_at(column), Max()));
    }
    // A power of two rounds nothing. This one takes the largest value to [2^14, 2^15), near the top
    // of f16's range, which keeps the low parts clear of its bottom.
    const int exponent = (__float_as_int(block_reduce(largest, Max(), scratch)) >> 23) - 127 - 14;
    const float inverse = __int_as_float((127 - exponent) << 23);
    if (threadIdx.x == 0) to.scales[row] = __int_as_float((127 + exponent) << 23);
    uint16_t* values = static_cast<uint16_t*>(to.values) + row * width;
    for (int column = first_column(); column < width; column += column_step()) {
        store_parts<Element::F16>(values + column, to.low, quad_at(column) * inverse);
    }
}

// Loads the quads at N columns of a row. No arithmetic comes before the last load of values, so
// that the loads wait for memory together.
template <int N>
__device__ __forceinline__ void load_product(const Product& from, size_t row,
                                             const int (&columns)[N], float4 (&quads)[N]) {
    if (from.element == Element::F16) {
        const uint16_t* values = static_cast<const uint16_t*>(from.values) + row * from.width;
        uint2 bits[N];
#pragma unroll
        for (int i = 0; i < N; ++i) bits[i] = load<uint2>(values + columns[i]);
#pragma unroll
        for (int i = 0; i < N; ++i) quads[i] = widen<Element::F16>(bits[i]) * from.scale;
    } else {
        const float* values = static_cast<const float*>(from.values) + row * from.width;
        float4 lows[N] = {};
#pragma unroll
        for (int i = 0; i < N; ++i) {
            quads[i] = load<float4>(values + columns[i]);
            if (from.low) lows[i] = load<float4>(values + from.low + columns[i]);
        }
        const float row_scale = from.row_scales ? from.row_scales[row] : 1;
#pragma unroll
        for (int i = 0; i < N; ++i) {
            quads[i] = (quads[i] + lows[i]) * row_scale;
            if (!from.column_scales) continue;
            quads[i] = quads[i] * load<float4>(from.column_scales + columns[i]);
        }
    }
#pragma unroll
    for (int i = 0; i < N; ++i) {
        if (from.bias) quads[i] = quads[i] + load<float4>(from.bias + columns[i]);
    }
}

__device__ __forceinline__ float4 load_product(const Product& from, size_t row, int column) {
    float4 quads[1];
    load_product<1>(from, row, {column}, quads);
    return quads[0];
}
