// sum = experts_norm(Σ weight * output) + shared_weight * shared_norm(shared), over a row's choices
// in their order. The shared MLP's output may be absent, and so may both norms. One block: one row.
//
// The experts' sum waits for its norm in the result, where a thread reads back only what it wrote.
// Shared memory: scratch for two reductions.
#include "choice.cuh"
#include "norm.cuh"
#include "operand.cuh"

namespace mixing {

constexpr int MAX_THREADS = 256, WARPS = MAX_THREADS / WARP;

extern "C" __global__ void __launch_bounds__(MAX_THREADS)
    mix(const Choice* choices, uint32_t active, const float* outputs, int width, Product shared,
        const float* shared_weights, Norm shared_norm, Norm experts_norm, float* sum) {
    const size_t row = blockIdx.x;
    choices += row * active, outputs += row * active * width, sum += row * width;

    float squares = 0, shared_squares = 0;
    for (int column = first_column(); column < width; column += column_step()) {
        float4 total = splat(0);
#pragma unroll 4
        for (uint32_t i = 0; i < active; ++i) {
            total = total + load<float4>(outputs + i * width + column) * choices[i].weight;
        }
        if (experts_norm.weights) {
            squares += sum_of_squares(total);
            shared_squares += sum_of_squares(load_product(shared, row, column));
        } else if (shared.values) {
            total = total + load_product(shared, row, column) * shared_weights[row];
        }
        store(sum + column, total);
    }
    if (!experts_norm.weights) return;

    float* scratch = dynamic_shared<float>();
    const float root = experts_norm.inverse_root(block_reduce(squares, Sum(), scratch));
    const float shared_root =
        shared_norm.inverse_root(block_reduce(shared_squares, Sum(), scratch + WARPS));
    for (int column = first_column(); column < width; column += column_step()) {
        const float4 total = experts_norm.apply(load<float4>(sum + column), column, root);
        const float4 added =
            shared_norm.apply(load_product(shared, row, column), column, shared_root);
        store(sum + column, total + added * shared_weights[row]);
    }
}

}  // namespace mixing
