// Scales rows of any element type into an f16 operand, which may lie where 16-bit rows were. One
// block: one row. For a row scale it reads the row twice, the second time from cache. Shared
// memory: a value for each warp.
#include "operand.cuh"

namespace splitting {

extern "C" __global__ void __launch_bounds__(256)
    split_f16(const void* from, Element element, Operand to) {
    const size_t row = blockIdx.x;
    store_operand_row(to, row, dynamic_shared<float>(), [=](int column) {
        return load_quad(from, element, row * to.width + column);
    });
}

}  // namespace splitting
