// output = activation(gate) * up, where the product's columns are 16 of the gate and 16 of the up
// projection in turn. Grid: rows x pieces of a row. One thread: four units.
#include "gate.cuh"
#include "operand.cuh"

namespace gating {

// The number of columns in a turn, which is ALIGN in src/backend/transformer.rs.
constexpr int TURN = 16;

extern "C" __global__ void __launch_bounds__(256) gate(Product product, Gating by, Operand output) {
    const int unit = blockIdx.y * column_step() + first_column();
    if (unit >= int(output.width)) return;
    const int column = unit / TURN * 2 * TURN + unit % TURN;
    float4 quads[2];
    load_product<2>(product, blockIdx.x, {column, column + TURN}, quads);
    store_operand(output, blockIdx.x, unit, by.units(quads[0], quads[1]));
}

}  // namespace gating
