// matrix_entropy of short spans: the eigenvalues of tridiagonal matrices, by the root-free
// iteration of Pal, Walker and Kahan. One thread: one matrix, as each step needs the one before.
//
// A sweep runs from the first row to the last, which splits off when it has converged. So the lanes
// of a warp are always at one row. A floor under the couplings carries a sweep through a matrix
// that has split in its middle. src/backend/cpu/eigenvalues.rs explains the constants.
#include "triangles.cuh"

namespace triangles {

constexpr double NEGLIGIBLE = 1e-28, VANISHING = 1e-200;
constexpr int SWEEPS_A_ROW = 30;

// A thread's matrix in shared memory, interleaved with those of its warp.
struct Tridiagonal {
    double* values;

    __device__ __forceinline__ double& diagonal(int row) const { return values[2 * row * WARP]; }

    // The square of the entry that couples a row to the next.
    __device__ __forceinline__ double& coupling(int row) const {
        return values[(2 * row + 1) * WARP];
    }
};

__device__ __forceinline__ double wilkinson_shift(Tridiagonal matrix, int last) {
    const double corner = matrix.diagonal(last), coupling = matrix.coupling(last - 1);
    const double gap = 0.5 * (matrix.diagonal(last - 1) - corner);
    return corner - coupling / (gap + copysign(sqrt(gap * gap + coupling), gap));
}

// The names are those of LAPACK's dsterf. `cosine` and `sine` are squares.
__device__ __forceinline__ void sweep(Tridiagonal matrix, int last, double shift) {
    double gamma = matrix.diagonal(0) - shift, p = gamma * gamma, cosine = 1, sine = 0;
    double next_coupling = matrix.coupling(0), next_alpha = matrix.diagonal(1);
    for (int row = 0; row < last; ++row) {
        const double coupling = max(next_coupling, FLOOR), alpha = next_alpha;
        // These are loaded a step early, since a warp has its scheduler to itself and nothing hides
        // a wait.
        next_coupling = matrix.coupling(row + 1), next_alpha = matrix.diagonal(min(row + 2, last));

        // One division gives both 1 / r and 1 / p.
        const double r = p + coupling, divisor = p > VANISHING ? p : VANISHING;
        const double numerator = p * (alpha - shift) - coupling * gamma;
        const double inverse = 1 / (r * divisor), inverse_r = inverse * divisor;
        const double next_p = p > VANISHING ? numerator * inverse * numerator : cosine * coupling;
        const double next_gamma = numerator * inverse_r;

        matrix.diagonal(row) = gamma + (alpha - next_gamma);
        if (row > 0) matrix.coupling(row - 1) = sine * r;
        cosine = p * inverse_r, sine = coupling * inverse_r, gamma = next_gamma, p = next_p;
    }
    matrix.diagonal(last) = gamma + shift;
    matrix.coupling(last - 1) = sine * p;
}

// `rows` is what `householder` left. One block is one warp, with two doubles of shared memory for
// each lane and each row of the longest span.
extern "C" __global__ void __launch_bounds__(WARP) eigenvalues(Wave wave, const double2* rows) {
    const uint32_t index = blockIdx.x * WARP + threadIdx.x;
    if (index >= wave.matrices) return;
    const int size = wave.size_of(index);
    const Tridiagonal matrix = {dynamic_shared<double>() + threadIdx.x};
    bool exists = true;
#pragma unroll 8
    for (int row = 0; row < size; ++row) {
        const double2 pair = load<double2>(rows + size_t(row) * wave.matrices + index);
        matrix.diagonal(row) = pair.x, matrix.coupling(row) = pair.y;
        exists &= !isnan(pair.x);
    }

    for (int last = size - 1, sweeps = 0; exists; exists = ++sweeps < SWEEPS_A_ROW * size) {
        while (last > 0 && matrix.coupling(last - 1) <= NEGLIGIBLE) --last;
        if (last == 0) break;
        sweep(matrix, last, wilkinson_shift(matrix, last));
    }

    double entropy = 0;
    for (int row = 0; row < size; ++row) {
        const double share = matrix.diagonal(row);
        if (share > 0) entropy -= share * log(share);
    }
    wave.measures_of(index).entropy = exists ? entropy : missing();
}

}  // namespace triangles
