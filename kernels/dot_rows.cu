// A linear probe on rows of the states, in f32: logit = weights . (row - centre) + bias. With `adds`
// it is added to the logit that an earlier block's states gave, so only one number for each row is
// ever downloaded. One warp: one row, read once from where the block left it.
#include "quad.cuh"

namespace row_probe {

constexpr int WARPS = 4;

extern "C" __global__ void __launch_bounds__(WARPS * WARP)
    dot_rows(const uint32_t* rows, uint32_t count, const float* states, uint32_t pitch,
             const float* centre, const float* weights, const float* bias, uint32_t adds,
             float* logits) {
    const uint32_t at = blockIdx.x * WARPS + threadIdx.x / WARP, lane = threadIdx.x % WARP;
    if (at >= count) return;
    const float* row = states + size_t{rows[at]} * pitch;

    float sum = 0;
#pragma unroll 4
    for (uint32_t column = lane * QUAD; column < pitch; column += WARP * QUAD) {
        const float4 centred = load<float4>(row + column) - load<float4>(centre + column);
        const float4 terms = centred * load<float4>(weights + column);
        sum += terms.x + terms.y + terms.z + terms.w;
    }
    const float logit = warp_reduce(sum, Sum()) + *bias;
    if (lane == 0) logits[at] = adds ? logits[at] + logit : logit;
}

}  // namespace row_probe
