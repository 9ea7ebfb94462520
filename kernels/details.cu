// A value for each token of a span, and the eigenvalues themselves. One block: one matrix, of any
// size, so its working copy is in global memory. Only a request's original has these, which is why
// they can be plainer than the kernels of the scores.
#include "measures.cuh"

namespace detailing {

constexpr int WARPS = 16, THREADS = WARPS * WARP;
// The number of times that an interval as long as the trace is halved: down to its last bit, and a
// few more.
constexpr int BISECTIONS = 60;

// This mirrors DetailedSpan in src/plan/details.rs.
struct Span {
    Stretch lines;
    uint64_t first, square;
};

// This mirrors Wave in src/backend/cuda/details.rs. Block i is span i / layers at layer i % layers.
struct Wave {
    const double* entries;
    const Span* spans;
    const uint32_t* lines;
    double *scratch, *values;
    uint64_t entries_a_layer, scratch_a_layer, values_a_layer, layers;
};

struct Matrix {
    double *entries, *values;
    int size, length;

    // Copies the first `most` rows and columns, both triangles.
    __device__ __forceinline__ Matrix(const Wave& wave, int most) {
        const uint32_t layer = blockIdx.x % uint32_t(wave.layers);
        const Span span = wave.spans[blockIdx.x / uint32_t(wave.layers)];
        length = span.lines.len, size = min(length, most);
        entries = wave.scratch + layer * wave.scratch_a_layer + span.square;
        values = wave.values + layer * wave.values_a_layer + span.first;
        const double* from = wave.entries + layer * wave.entries_a_layer;
        const uint32_t* lines = wave.lines + span.lines.start;
        for (int i = threadIdx.x / WARP; i < size; i += WARPS) {
            for (int j = threadIdx.x % WARP; j < size; j += WARP) {
                row(i)[j] = from[lines[max(i, j)] + min(i, j)];
            }
        }
        __syncthreads();
    }

    __device__ __forceinline__ double* row(int i) const { return entries + size_t(i) * size; }
};

__device__ __forceinline__ double total(double value) {
    value = block_reduce(value, Sum(), dynamic_shared<double>());
    __syncthreads();
    return value;
}

// One thread: one token.
extern "C" __global__ void __launch_bounds__(THREADS)
    token_attention(const uint32_t* rows, const float* log_diagonal, uint32_t count, uint32_t heads,
                    double* means) {
    const uint32_t at = blockIdx.x * THREADS + threadIdx.x;
    if (at >= count) return;
    double sum = 0;
    for (uint32_t head = 0; head < heads; ++head) sum += log_diagonal[size_t{rows[at]} * heads + head];
    means[at] = sum / heads;
}

// Eliminates in the upper triangle, a warp to a row. Shared memory: a double for each warp.
extern "C" __global__ void __launch_bounds__(THREADS)
    token_pivots(Wave wave, int most, double ridge) {
    const Matrix matrix(wave, most);
    for (int i = threadIdx.x; i < matrix.size; i += THREADS) {
        matrix.row(i)[i] += JITTER * matrix.row(i)[i] + ridge;
    }
    for (int step = 0; step < matrix.size; ++step) {
        __syncthreads();
        const double *top = matrix.row(step), inverse = 1 / top[step];
        for (int i = step + 1 + threadIdx.x / WARP; i < matrix.size; i += WARPS) {
            const double factor = top[i] * inverse;
            for (int j = i + threadIdx.x % WARP; j < matrix.size; j += WARP) {
                matrix.row(i)[j] -= factor * top[j];
            }
        }
    }
    double sum = 0;
    for (int i = threadIdx.x; i < matrix.size; i += THREADS) sum += log(matrix.row(i)[i]);
    const bool exist = isfinite(total(sum));
    for (int i = threadIdx.x; i < matrix.length; i += THREADS) {
        matrix.values[i] = exist && i < matrix.size ? log(matrix.row(i)[i]) : missing();
    }
}

// Householder's step: reflects the rest of a row onto its first entry, and returns that entry's
// square. The trailing matrix loses v w^T + w v^T.
__device__ __forceinline__ double reflect(const Matrix& matrix, int step, double* v, double* w) {
    const int first = step + 1, size = matrix.size, lane = threadIdx.x % WARP;
    const double* top = matrix.row(step);
    double square = 0;
    for (int j = first + threadIdx.x; j < size; j += THREADS) square += top[j] * top[j];
    square = total(square);
    if (!(square > 1e-280)) return square;
    const double norm = copysign(sqrt(square), top[first]), scale = 1 / (square + norm * top[first]);
    for (int j = first + threadIdx.x; j < size; j += THREADS) v[j] = top[j] + (j == first ? norm : 0);
    __syncthreads();

    double overlap = 0;
    for (int i = first + threadIdx.x / WARP; i < size; i += WARPS) {
        double sum = 0;
        for (int j = first + lane; j < size; j += WARP) sum += matrix.row(i)[j] * v[j];
        sum = scale * warp_reduce(sum, Sum());
        if (lane == 0) w[i] = sum, overlap += sum * v[i];
    }
    overlap = scale * total(overlap);
    for (int i = first + threadIdx.x / WARP; i < size; i += WARPS) {
        const double own = v[i], other = w[i] - overlap * own;
        for (int j = first + lane; j < size; j += WARP) matrix.row(i)[j] -= own * w[j] + other * v[j];
    }
    __syncthreads();
    return square;
}

// Tridiagonalises, and then each thread bisects for an eigenvalue by Sturm's count. Shared memory:
// a double for each warp, and two for each row of the longest span.
extern "C" __global__ void __launch_bounds__(THREADS) spectrum(Wave wave, int width) {
    const Matrix matrix(wave, 1 << 30);
    const int size = matrix.size;
    double *diagonal = dynamic_shared<double>() + WARPS, *coupling = diagonal + size;
    double trace = 0;
    for (int i = threadIdx.x; i < size; i += THREADS) trace += matrix.row(i)[i];
    trace = total(trace);

    // A step's vectors lie after the rows that are done, whose results take their place.
    for (int step = 0; step < size; ++step) {
        const double square = reflect(matrix, step, diagonal, coupling);
        if (threadIdx.x == 0) diagonal[step] = matrix.row(step)[step], coupling[step] = square;
    }
    __syncthreads();

    for (int rank = threadIdx.x; rank < size; rank += THREADS) {
        double low = 0, high = rank < width ? 1.001 * trace : 0;
        for (int turn = 0; turn < BISECTIONS && low < high; ++turn) {
            const double middle = 0.5 * (low + high), least = 1e-30 * trace;
            double quotient = 0;
            int above = 0;
            for (int i = 0; i < size; ++i) {
                const double pivot = diagonal[i] - middle - quotient;
                above += pivot > least;
                quotient = coupling[i] / (fabs(pivot) > least ? pivot : -least);
            }
            if (above > rank) {
                low = middle;
            } else {
                high = middle;
            }
        }
        matrix.values[rank] = isfinite(trace) ? low : missing();
    }
}

}  // namespace detailing
