// An RMS norm, of a row or of a head, as in src/backend/cuda/rms_norm.rs.
#pragma once

#include "quad.cuh"

struct Norm {
    // The weights, or null if there is no norm.
    const float* weights;
    // The width of the row or head, without its padding.
    float width;
    float epsilon;

    __device__ __forceinline__ float inverse_root(float squares) const {
        return rsqrtf(squares / width + epsilon);
    }

    __device__ __forceinline__ float4 apply(float4 values, int column, float inverse_root) const {
        return values * inverse_root * load<float4>(weights + column);
    }
};
