// The inputs that some models make for each block, as in src/backend/block_inputs.rs.
#include "gate.cuh"
#include "norm.cuh"
#include "operand.cuh"

namespace block_inputs {

// inputs += norm(product), where the norm takes each piece of `width` columns by itself, and the
// inputs are laid out as the product is. Grid: rows x pieces. One warp: one piece, read twice.
extern "C" __global__ void __launch_bounds__(WARP)
    add_inputs(Product product, Norm norm, int width, float* inputs) {
    const size_t row = blockIdx.x;
    const int start = blockIdx.y * width;
    float squares = 0;
    for (int column = first_column(); column < width; column += column_step()) {
        squares += sum_of_squares(load_product(product, row, start + column));
    }
    const float root = norm.inverse_root(warp_reduce(squares, Sum()));
    for (int column = first_column(); column < width; column += column_step()) {
        float* sum = inputs + row * product.width + start + column;
        const float4 added = norm.apply(load_product(product, row, start + column), column, root);
        store(sum, load<float4>(sum) + added);
    }
}

// output = activation(gates) * inputs. One block: one row. Shared memory: a value for each warp.
extern "C" __global__ void __launch_bounds__(256)
    gate_input(Product gates, Gating by, const float* inputs, int pitch, Operand output) {
    const size_t row = blockIdx.x;
    store_operand_row(output, row, dynamic_shared<float>(), [=](int column) {
        return by.units(load_product(gates, row, column),
                        load<float4>(inputs + row * pitch + column));
    });
}

}  // namespace block_inputs
