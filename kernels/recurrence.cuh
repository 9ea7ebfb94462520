// What the three kernels of a gated DeltaNet share. src/backend/recurrence.rs has the formula and
// the layouts.
#pragma once

#include "operand.cuh"

namespace recurrence {

constexpr int TAPS = 4;
// These two are as in src/plan/recurrence/mod.rs.
constexpr uint32_t NO_STATE = 0xffffffffu, SAVED = 1u << 31;

// This mirrors ShapeView in src/backend/cuda/recurrence/mod.rs.
struct Shape {
    int key_heads, key_pitch, value_heads, value_pitch;
    int channels, input_pitch;
    // The product's first columns with the logits of the strengths and of the decays.
    int strengths, decays;
};

// This mirrors StatesView there. A state's matrices are [value head][column][entry of a key].
struct States {
    float *lasting, *passing;
    uint32_t lasting_count;
    uint32_t matrices_len;
    size_t len;

    __device__ __forceinline__ float* matrices(uint32_t state) const {
        return state < lasting_count ? lasting + state * len : passing + (state - lasting_count) * len;
    }

    __device__ __forceinline__ float* window(uint32_t state) const {
        return matrices(state) + matrices_len;
    }
};

__device__ __forceinline__ float sigmoid(float x) { return __fdividef(1, 1 + __expf(-x)); }

__device__ __forceinline__ float4 silu(float4 x) {
    return x * make_float4(sigmoid(x.x), sigmoid(x.y), sigmoid(x.z), sigmoid(x.w));
}

}  // namespace recurrence
