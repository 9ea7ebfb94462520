// output = activation(gate) * up, where the product's columns are 16 of the gate and 16 of the up
// projection in turn. Grid: rows x pieces of a row. One thread: four units.
#include "operand.cuh"

namespace gating {

// The number of columns in a turn, which is ALIGN in src/backend/transformer.rs.
constexpr int TURN = 16;

// SiLU and the tanh form of GELU are both x * sigmoid(linear * x + cubic * x^3). The coefficients
// come in base 2.
__device__ __forceinline__ float activate(float x, float linear, float cubic) {
    return __fdividef(x, 1 + exp2_approx(-x * (linear + cubic * x * x)));
}

extern "C" __global__ void __launch_bounds__(256)
    gate(Product product, float linear, float cubic, Operand output) {
    const int unit = blockIdx.y * column_step() + first_column();
    if (unit >= int(output.width)) return;
    const int column = unit / TURN * 2 * TURN + unit % TURN;
    float4 quads[2];
    load_product<2>(product, blockIdx.x, {column, column + TURN}, quads);
    const float4 x = quads[0];
    const float4 activated =
        make_float4(activate(x.x, linear, cubic), activate(x.y, linear, cubic),
                    activate(x.z, linear, cubic), activate(x.w, linear, cubic));
    store_operand(output, blockIdx.x, unit, activated * quads[1]);
}

}  // namespace gating
