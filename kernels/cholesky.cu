// hidden_score of short spans, by a left-looking Cholesky. One block: one matrix.
//
// Every thread reads the pivot's row for its own entry anyway, so each also works out the pivot.
// That leaves one barrier for each column.
#include "triangles.cuh"

namespace triangles {

// Shared memory holds two doubles for each of MOST_WARPS, and the triangle.
extern "C" __global__ void __launch_bounds__(MOST_ROWS) cholesky(Wave wave, double ridge) {
    double* scratch = dynamic_shared<double>();
    double* triangle = scratch + 2 * MOST_WARPS;
    const int size = wave.size_of(blockIdx.x), row = threadIdx.x;
    gather(wave, size, triangle);
    double* own = triangle + start(row);
    // Threads past the last row keep a pivot that changes neither result.
    double diagonal = 1, pivot = 1;
    if (row < size) {
        diagonal = own[row] + (JITTER * own[row] + ridge);
        own[row] = diagonal;
    }

    for (int column = 0; column < size; ++column) {
        __syncthreads();
        if (row < column || row >= size) continue;
        const double* earlier = triangle + start(column);
        double entry = own[column];
        pivot = earlier[column];
#pragma unroll 4
        for (int k = 0; k < column; ++k) {
            const double factor = earlier[k];
            entry -= own[k] * factor;
            pivot -= factor * factor;
        }
        if (row > column) own[column] = entry * rsqrt(pivot);
    }

    const double log_determinant = block_reduce(log(pivot), Sum{}, scratch);
    const double least = block_reduce(pivot / diagonal, Min{}, scratch + MOST_WARPS);
    if (row == 0) {
        Measures& measures = wave.measures_of(blockIdx.x);
        measures.hidden = isfinite(log_determinant) ? log_determinant / size : missing();
        measures.pivot = isfinite(log_determinant) ? least : 1;
    }
}

}  // namespace triangles
