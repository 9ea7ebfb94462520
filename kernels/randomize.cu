// Seeded bf16 weights, bit for bit those of `Random::at` in src/backend/transformer.rs.
// One thread: four entries.
#include "quad.cuh"

namespace seeding {

__device__ __forceinline__ float entry(uint64_t seed, uint64_t index) {
    return float(int32_t(split_mix(seed, index) >> 32) >> 8) * 0x1p-23f;
}

extern "C" __global__ void __launch_bounds__(256)
    randomize(uint64_t seed, float amplitude, size_t len, uint16_t* to) {
    const size_t at = QUAD * (size_t{blockIdx.x} * blockDim.x + threadIdx.x);
    if (at >= len) return;
    const float4 entries =
        make_float4(entry(seed, at), entry(seed, at + 1), entry(seed, at + 2), entry(seed, at + 3));
    store(to + at, narrow<Element::BF16>(entries * amplitude));
}

}  // namespace seeding
