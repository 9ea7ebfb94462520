// The mean of log A[j, j] over a span's rows and all query heads. One block: one span.
#include "measures.cuh"

namespace attention_mean {

constexpr int THREADS = 256;

// `measures` are those of one layer. Shared memory holds a double for each warp.
extern "C" __global__ void __launch_bounds__(THREADS)
    attention_score(const Stretch* spans, const uint32_t* paths, const float* log_diagonal,
                    uint32_t heads, Measures* measures) {
    const Stretch span = spans[blockIdx.x];
    const uint32_t count = span.len * heads;
    double sum = 0;
#pragma unroll 4
    for (uint32_t at = threadIdx.x; at < count; at += THREADS) {
        sum += log_diagonal[size_t{paths[span.start + at / heads]} * heads + at % heads];
    }
    sum = block_reduce(sum, Sum{}, dynamic_shared<double>());
    if (threadIdx.x == 0) measures[blockIdx.x].attention = isfinite(sum) ? sum / count : missing();
}

}  // namespace attention_mean
