// One vector for each span of rows: their mean, their largest entries, or a sum weighted by the
// softmax of their scores. Grid: spans x columns. One thread: a quad of columns, down the span.
#include "quad.cuh"

namespace pooling {

constexpr int THREADS = 128;

// Gives the larger value. Unlike `max`, it keeps a NaN.
__device__ __forceinline__ float larger(float kept, float value) {
    return value > kept || isnan(value) ? value : kept;
}

// `scores` has one for each row of the states. Without them, all rows weigh the same.
extern "C" __global__ void __launch_bounds__(THREADS)
    pool_mean(const Stretch* spans, const uint32_t* rows, const float* states, uint32_t pitch,
              float* pooled, const float* scores) {
    const uint32_t column = (blockIdx.y * THREADS + threadIdx.x) * QUAD;
    if (column >= pitch) return;
    const Stretch span = spans[blockIdx.x];
    rows += span.start;
    float largest = -INFINITY, total = 0;
    for (uint32_t at = 0; scores && at < span.len; ++at) largest = max(largest, scores[rows[at]]);
    float4 sum = splat(0);
#pragma unroll 4
    for (uint32_t at = 0; at < span.len; ++at) {
        const float weight = scores ? expf(scores[rows[at]] - largest) : 1;
        sum = sum + load<float4>(states + size_t{rows[at]} * pitch + column) * weight;
        total += weight;
    }
    store(pooled + size_t{blockIdx.x} * pitch + column, sum * (1 / total));
}

extern "C" __global__ void __launch_bounds__(THREADS)
    pool_max(const Stretch* spans, const uint32_t* rows, const float* states, uint32_t pitch,
             float* pooled) {
    const uint32_t column = (blockIdx.y * THREADS + threadIdx.x) * QUAD;
    if (column >= pitch) return;
    const Stretch span = spans[blockIdx.x];
    float4 kept = splat(-INFINITY);
#pragma unroll 4
    for (uint32_t at = 0; at < span.len; ++at) {
        const float4 row = load<float4>(states + size_t{rows[span.start + at]} * pitch + column);
        kept = make_float4(larger(kept.x, row.x), larger(kept.y, row.y), larger(kept.z, row.z),
                           larger(kept.w, row.w));
    }
    store(pooled + size_t{blockIdx.x} * pitch + column, kept);
}

}  // namespace pooling
