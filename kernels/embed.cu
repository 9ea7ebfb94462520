// residual[row] = table[tokens[row]] * scale. One block: one row.
#include "operand.cuh"

namespace embedding {

extern "C" __global__ void __launch_bounds__(256)
    embed(const uint32_t* tokens, const void* table, Element element, int width, float scale,
          float* residual) {
    const size_t row = blockIdx.x, start = size_t{tokens[row]} * width;
    for (int column = first_column(); column < width; column += column_step()) {
        store(residual + row * width + column, load_quad(table, element, start + column) * scale);
    }
}

}  // namespace embedding
