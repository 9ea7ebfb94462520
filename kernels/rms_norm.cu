// residual = (residual + update_norm(update) * scale) * sum_scale, then
// output = output_norm(residual). The update, its norm and the output may each be absent. One
// block: one row.
//
// The sum waits in shared memory for its norm, so the residual is read once. A thread reads back
// only what it wrote there.
#include "norm.cuh"
#include "operand.cuh"

namespace rms {

constexpr int MAX_THREADS = 256, WARPS = MAX_THREADS / WARP;

// Shared memory: scratch for three reductions, then `width` values if there is an output.
extern "C" __global__ void __launch_bounds__(MAX_THREADS)
    rms_norm(float* residual, int width, Product update, Norm update_norm, float scale,
             float sum_scale, Norm output_norm, Operand output) {
    float* scratch = dynamic_shared<float>();
    float* kept = scratch + 3 * WARPS;
    const size_t row = blockIdx.x;
    residual += row * width;

    float update_root = 0;
    if (update_norm.weights) {
        float squares = 0;
        for (int column = first_column(); column < width; column += column_step()) {
            squares += sum_of_squares(load_product(update, row, column));
        }
        update_root = update_norm.inverse_root(block_reduce(squares, Sum(), scratch));
    }

    float squares = 0;
    for (int column = first_column(); column < width; column += column_step()) {
        float4 sum = load<float4>(residual + column);
        if (update.values) {
            float4 added = load_product(update, row, column);
            if (update_norm.weights) added = update_norm.apply(added, column, update_root);
            sum = (sum + added * scale) * sum_scale;
            store(residual + column, sum);
        }
        if (output_norm.weights) store(kept + column, sum);
        squares += sum_of_squares(sum);
    }
    if (!output_norm.weights) return;

    const float root = output_norm.inverse_root(block_reduce(squares, Sum(), scratch + WARPS));
    store_operand_row(output, row, scratch + 2 * WARPS, [=](int column) {
        return output_norm.apply(load<float4>(kept + column), column, root);
    });
}

}  // namespace rms
