// residual[row] = table[tokens[row]] * scale. One block: one row.
#include "operand.cuh"
#include "prediction.cuh"

namespace embedding {

// As in src/plan/rows.rs: a token with this bit stands for one of the last pass's predictions.
constexpr uint32_t PREDICTED = 1u << 31;

extern "C" __global__ void __launch_bounds__(256)
    embed(const uint32_t* tokens, const Prediction* last, const void* table, Element element,
          int width, float scale, float* residual) {
    const size_t row = blockIdx.x;
    uint32_t token = tokens[row];
    if (token & PREDICTED) {
        token = last[token - PREDICTED].token;
    }
    const size_t start = size_t{token} * width;
    for (int column = first_column(); column < width; column += column_step()) {
        store(residual + row * width + column, load_quad(table, element, start + column) * scale);
    }
}

}  // namespace embedding
