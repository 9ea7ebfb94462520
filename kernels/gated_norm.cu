// gated = norm(output) * silu(gate), with the norm over each value head. One block: one row.
#include "norm.cuh"
#include "recurrence.cuh"

namespace recurrence {

constexpr int NORM_THREADS = 256;

// Shared memory: scratch for a reduction, then a value for each head.
extern "C" __global__ void __launch_bounds__(NORM_THREADS)
    gated_norm(const float* outputs, Product product, Shape shape, Norm norm, Operand gated) {
    float* scratch = dynamic_shared<float>();
    float* roots = scratch + NORM_THREADS / WARP;
    const size_t row = blockIdx.x;
    const int pitch = shape.value_pitch, entry = threadIdx.x % WARP * QUAD;
    outputs += row * gated.width;
    for (int head = threadIdx.x / WARP; head < shape.value_heads; head += blockDim.x / WARP) {
        const float4 quad = entry < pitch ? load<float4>(outputs + head * pitch + entry) : splat(0);
        const float root = norm.inverse_root(warp_reduce(sum_of_squares(quad), Sum()));
        if (entry == 0) roots[head] = root;
    }
    __syncthreads();
    store_operand_row(gated, row, scratch, [=](int column) {
        const float4 output = load<float4>(outputs + column);
        const float4 gate = load_product(product, row, shape.channels + column);
        return norm.apply(output, column % pitch, roots[column / pitch]) * silu(gate);
    });
}

}  // namespace recurrence
