// One layer of a probe's MLP, in f32: out = weights (in - centre) + bias, and perhaps a ReLU.
// Grid: tiles of rows x outputs. One warp: one output for ROWS rows, which share each load of its
// weights. A batch has few rows and a probe few outputs, so tensor cores would stand idle.
#include "quad.cuh"

namespace perceptron {

constexpr int WARPS = 4, ROWS = 8;

extern "C" __global__ void __launch_bounds__(WARPS * WARP)
    dense(const float* in, const float* centre, const float* weights, const float* bias,
          uint32_t rows, uint32_t inputs, uint32_t outputs, uint32_t relu, float* out) {
    const uint32_t output = blockIdx.y * WARPS + threadIdx.x / WARP, lane = threadIdx.x % WARP;
    if (output >= outputs) return;
    const uint32_t first = blockIdx.x * ROWS, count = min(rows - first, uint32_t{ROWS});
    in += size_t{first} * inputs, weights += size_t{output} * inputs;

    float sums[ROWS] = {};
#pragma unroll 2
    for (uint32_t column = lane * QUAD; column < inputs; column += WARP * QUAD) {
        const float4 weight = load<float4>(weights + column), origin = load<float4>(centre + column);
#pragma unroll
        for (uint32_t row = 0; row < ROWS; ++row) {
            if (row >= count) continue;
            const float4 terms = (load<float4>(in + row * inputs + column) - origin) * weight;
            sums[row] += terms.x + terms.y + terms.z + terms.w;
        }
    }
#pragma unroll
    for (uint32_t row = 0; row < ROWS; ++row) {
        const float value = warp_reduce(sums[row], Sum()) + bias[output];
        if (lane != row || row >= count) continue;
        // This avoids `max`, which would hide a NaN.
        out[size_t{first + row} * outputs + output] = relu && value < 0 ? 0 : value;
    }
}

}  // namespace perceptron
