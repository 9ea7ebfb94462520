// Gives each row the experts with its largest logits, and their softmax weights. One warp: one row.
//
// A logit and its expert make a key, and no two keys of a row are equal. Each round finds the
// largest key below the last round's, so the chosen experts exist and differ, whatever the logits
// are. Lane i keeps the winner of round i.
#include "choice.cuh"
#include "operand.cuh"

namespace routing {

constexpr int WARPS = 4;
constexpr uint32_t SIGN = 1u << 31;

// Keys are ordered as their logits are, with NaN above all numbers. Of equal logits, the lower
// expert has the larger key. Every key is above 0 and below 2^64 - 1.
__device__ __forceinline__ uint64_t key_of(float logit, uint32_t expert) {
    // Adding zero makes -0 equal to +0.
    const uint32_t bits = logit == logit ? __float_as_uint(logit + 0.0f) : ~SIGN;
    return uint64_t{bits & SIGN ? ~bits : bits | SIGN} << 32 | (SIGN - expert);
}

__device__ __forceinline__ float logit_of(uint64_t key) {
    const uint32_t bits = key >> 32;
    return __uint_as_float(bits & SIGN ? bits & ~SIGN : ~bits);
}

// `shared_column` is that of the shared MLP's logit, or 0 if it has none.
extern "C" __global__ void __launch_bounds__(WARPS * WARP)
    route(Product logits, uint32_t rows, uint32_t experts, uint32_t active, uint32_t renormalizes,
          const float* scales, uint32_t shared_column, Choice* choices, float* shared_weights) {
    const uint32_t row = blockIdx.x * WARPS + threadIdx.x / WARP, lane = threadIdx.x % WARP;
    if (row >= rows) return;
    const auto for_own_logits = [&](auto visit) {
        for (uint32_t first = lane * QUAD; first < experts; first += WARP * QUAD) {
            const float4 quad = load_product(logits, row, first);
            const float values[] = {quad.x, quad.y, quad.z, quad.w};
#pragma unroll
            for (int i = 0; i < QUAD; ++i) {
                if (first + i < experts) visit(values[i], first + i);
            }
        }
    };

    uint64_t last = ~uint64_t{0}, own = 0;
    for (uint32_t round = 0; round < active; ++round) {
        uint64_t best = 0;
        for_own_logits([&](float logit, uint32_t expert) {
            const uint64_t key = key_of(logit, expert);
            if (key < last) best = max(best, key);
        });
        last = warp_reduce(best, Max());
        if (lane == round) own = last;
    }

    const float largest = __shfl_sync(ALL_LANES, logit_of(own), 0);
    const float share = lane < active ? expf(logit_of(own) - largest) : 0;
    float total = renormalizes ? share : 0;
    if (!renormalizes) for_own_logits([&](float it, uint32_t) { total += expf(it - largest); });
    total = warp_reduce(total, Sum());
    if (lane >= active) return;
    const uint32_t expert = SIGN - uint32_t(own);
    choices[size_t{row} * active + lane] = {expert, share / total * scales[expert]};
    if (lane > 0) return;
    shared_weights[row] =
        shared_column ? 1 / (1 + expf(-load_product(logits, row, shared_column).x)) : 1;
}

}  // namespace routing
