// The gated activation, for the dense MLP and for the experts.
#pragma once

#include "quad.cuh"

// This mirrors Gating in src/backend/experts.rs, which gives its formula.
struct Gating {
    float linear, cubic, limit, offset;

    __device__ __forceinline__ float unit(float gate, float up) const {
        // This avoids `min` and `max`, which would hide a NaN.
        gate = gate > limit ? limit : gate;
        up = fabsf(up) > limit ? copysignf(limit, up) : up;
        const float divisor = 1 + exp2_approx(-gate * (linear + cubic * gate * gate));
        return __fdividef(gate, divisor) * (up + offset);
    }

    __device__ __forceinline__ float4 units(float4 gates, float4 ups) const {
        return make_float4(unit(gates.x, ups.x), unit(gates.y, ups.y), unit(gates.z, ups.z),
                           unit(gates.w, ups.w));
    }
};
