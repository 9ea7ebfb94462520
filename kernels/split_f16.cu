// Scales and splits rows of f32 into an f16 operand. One block: one row, which it reads twice, the
// second time from cache. Shared memory: a value for each warp.
#include "operand.cuh"

namespace splitting {

extern "C" __global__ void __launch_bounds__(256) split_f16(const float* from, Operand to) {
    const size_t row = blockIdx.x;
    store_operand_row(to, row, dynamic_shared<float>(),
                      [=](int column) { return load<float4>(from + row * to.width + column); });
}

}  // namespace splitting
