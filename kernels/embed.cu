// residual[row] = table[tokens[row]] * scale. One block: one row.
#include "operand.cuh"

namespace embedding {

extern "C" __global__ void __launch_bounds__(256)
    embed(const uint32_t* tokens, const void* table, Element element, int width, float scale,
          float* residual) {
    const size_t row = blockIdx.x, start = size_t{tokens[row]} * width;
    for (int column = first_column(); column < width; column += column_step()) {
        float4 values;
        if (element == Element::F32) {
            values = load<float4>(static_cast<const float*>(table) + start + column);
        } else {
            const uint2 bits = load<uint2>(static_cast<const uint16_t*>(table) + start + column);
            values =
                element == Element::F16 ? widen<Element::F16>(bits) : widen<Element::BF16>(bits);
        }
        store(residual + row * width + column, values * scale);
    }
}

}  // namespace embedding
