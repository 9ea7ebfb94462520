// residual[row] = table[tokens[row]] * scale. One block: one row.
#include "operand.cuh"
#include "prediction.cuh"
#include "stored.cuh"

namespace embedding {

// As in src/plan/rows.rs: a token with this bit stands for one of the last pass's predictions.
constexpr uint32_t PREDICTED = 1u << 31;

extern "C" __global__ void __launch_bounds__(256)
    embed(const uint32_t* tokens, const Prediction* last, const Band* table, int width, float scale,
          float* residual) {
    const size_t row = blockIdx.x;
    uint32_t token = tokens[row];
    if (token & PREDICTED) {
        token = last[token - PREDICTED].token;
    }
    const Band band = table[token / BAND];
    float* to = residual + row * width;
    if (band.levels == Levels::PLAIN) {
        const uint8_t* bytes = band.bytes + token % BAND * band.pitch;
        for (int column = first_column(); column < width; column += column_step()) {
            store(to + column, load_quad(bytes, band.element, column) * scale);
        }
        return;
    }
    for (int unit = threadIdx.x; unit < width / UNIT; unit += blockDim.x) {
        float4 quads[UNIT_QUADS];
        widen_codes(band, fetch_codes(band, token % BAND, unit), 1, quads);
#pragma unroll
        for (int i = 0; i < UNIT_QUADS; ++i) store(to + unit * UNIT + i * QUAD, quads[i] * scale);
    }
}

}  // namespace embedding
