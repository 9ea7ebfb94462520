// The inputs of the delta rule: a causal convolution with SiLU, the queries and keys at their
// lengths, and each value head's decay and strength. Grid: rows x groups of heads. One warp: a
// query head, a key head or a value head.
#include "recurrence.cuh"

namespace recurrence {

constexpr int CONVOLVE_THREADS = 128;

__device__ __forceinline__ float load_entry(const Product& product, size_t row, int column) {
    const float4 quad = load_product(product, row, column & -QUAD);
    return column & 2 ? (column & 1 ? quad.w : quad.z) : (column & 1 ? quad.y : quad.x);
}

extern "C" __global__ void __launch_bounds__(CONVOLVE_THREADS)
    convolve(Product product, const uint32_t* before, Shape shape, States states, const float* taps,
             float query_length, float epsilon, const float* decays, float* inputs) {
    const size_t row = blockIdx.x;
    const int head = (blockIdx.y * CONVOLVE_THREADS + threadIdx.x) / WARP;
    const int value_head = head - 2 * shape.key_heads, entry = threadIdx.x % WARP * QUAD;
    if (value_head >= shape.value_heads) return;
    const bool is_value = value_head >= 0;
    const bool exists = entry < (is_value ? shape.value_pitch : shape.key_pitch);
    const int column =
        min(head, 2 * shape.key_heads) * shape.key_pitch + max(value_head, 0) * shape.value_pitch + entry;

    // The taps follow the rows back to the chunk's start, and then read a saved window.
    float4 sum = splat(0);
    uint32_t source = exists ? row : NO_STATE;
    int place = column;
#pragma unroll
    for (int tap = 0; tap < TAPS; ++tap) {
        if (source == NO_STATE) break;
        float4 values;
        if (source & SAVED) {
            values = load<float4>(states.window(source - SAVED) + place);
            place += shape.channels;
        } else {
            values = load_product(product, source, column);
            source = before[source];
        }
        sum = sum + values * load<float4>(taps + tap * shape.channels + column);
    }
    sum = silu(sum);
    if (!is_value) {
        const float length = head < shape.key_heads ? query_length : 1;
        sum = sum * (length * rsqrtf(warp_reduce(sum_of_squares(sum), Sum()) + epsilon));
    }
    inputs += row * shape.input_pitch;
    if (exists) store(inputs + column, sum);
    if (!is_value || entry > 0) return;

    const float strength = sigmoid(load_entry(product, row, shape.strengths + value_head));
    const float logit = load_entry(product, row, shape.decays + value_head) + decays[2 * value_head + 1];
    // An error in a decay grows with each token, so this takes the accurate functions.
    const float softplus = max(logit, 0.0f) + log1pf(expf(-fabsf(logit)));
    const float decay = expf(-decays[2 * value_head] * softplus);
    store(inputs + shape.channels + value_head * QUAD, make_float4(decay, strength, 0, 0));
}

}  // namespace recurrence
