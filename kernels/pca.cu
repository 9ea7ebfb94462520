// The principal directions of a span's states, as Pooling::Pca in src/probe/network.rs defines
// them. One block: one span, whose centred Gram matrix G lies in shared memory, in f64.
//
// One-sided Jacobi turns pairs of G's rows until all are orthogonal. Each is then an eigenvector
// times its eigenvalue, so no second matrix is needed. One warp turns one pair.
#include "quad.cuh"

namespace principal {

constexpr int WARPS = 16, THREADS = WARPS * WARP;
constexpr int MOST_SWEEPS = 40;
// The cosine at which two rows count as orthogonal, and the share of the trace under which a row is
// rounding error. Both are squared.
constexpr double ORTHOGONAL = 1e-26, NEGLIGIBLE = 1e-26;

struct Span {
    const uint32_t* rows;
    const float* states;
    uint32_t pitch;
    int count;

    // Gives an entry less that of the last row, so that equal rows come to exactly zero.
    __device__ __forceinline__ double offset(int row, uint32_t column) const {
        return double(states[size_t{rows[row]} * pitch + column]) -
               states[size_t{rows[count - 1]} * pitch + column];
    }
};

// The whole warp calls these two.
__device__ __forceinline__ double inner(const double* a, const double* b, int count) {
    double sum = 0;
    for (int at = threadIdx.x % WARP; at < count; at += WARP) sum += a[at] * b[at];
    return warp_reduce(sum, Sum());
}

// Rotates two rows until they are orthogonal, and returns whether they needed it.
__device__ __forceinline__ bool turn(double* a, double* b, int count, double floor) {
    const double aa = inner(a, a, count), bb = inner(b, b, count), ab = inner(a, b, count);
    if (min(aa, bb) <= floor || ab * ab <= ORTHOGONAL * aa * bb) return false;
    const double zeta = (bb - aa) / (2 * ab);
    const double tangent = copysign(1.0, zeta) / (fabs(zeta) + sqrt(1 + zeta * zeta));
    const double cosine = rsqrt(1 + tangent * tangent), sine = cosine * tangent;
    for (int at = threadIdx.x % WARP; at < count; at += WARP) {
        const double x = a[at], y = b[at];
        a[at] = cosine * x - sine * y, b[at] = sine * x + cosine * y;
    }
    return true;
}

// Fills `matrix`, and returns its trace. `means` is scratch for each row.
__device__ __forceinline__ double centred_products(const Span& span, double* matrix, double* means) {
    const int count = span.count, lane = threadIdx.x % WARP;
    for (int entry = threadIdx.x / WARP; entry < count * count; entry += WARPS) {
        const int i = entry / count, j = entry % count;
        if (j > i) continue;
        double sum = 0;
#pragma unroll 4
        for (uint32_t column = lane; column < span.pitch; column += WARP) {
            sum += span.offset(i, column) * span.offset(j, column);
        }
        sum = warp_reduce(sum, Sum());
        if (lane == 0) matrix[i * count + j] = matrix[j * count + i] = sum;
    }
    __syncthreads();
    if (int(threadIdx.x) < count) {
        double sum = 0;
        for (int row = 0; row < count; ++row) sum += matrix[row * count + threadIdx.x];
        means[threadIdx.x] = sum / count;
    }
    __syncthreads();
    double mean = 0, trace = 0;
    for (int row = 0; row < count; ++row) mean += means[row] / count;
    for (int entry = threadIdx.x; entry < count * count; entry += THREADS) {
        matrix[entry] += mean - means[entry / count] - means[entry % count];
    }
    __syncthreads();
    for (int row = 0; row < count; ++row) trace += matrix[row * count + row];
    __syncthreads();
    return trace;
}

// In each round of a sweep every row meets another, as in a round-robin tournament.
__device__ __forceinline__ void orthogonalize(double* matrix, int count, double trace, int* votes) {
    const int rounds = count - 1 + count % 2;
    for (int sweep = 0, turned = 1; turned && sweep < MOST_SWEEPS; ++sweep) {
        turned = 0;
        for (int round = 0; round < rounds; ++round) {
            for (int pair = threadIdx.x / WARP; 2 * pair < rounds; pair += WARPS) {
                const int a = (round + pair) % rounds;
                const int b = pair == 0 ? rounds : (round + rounds - pair) % rounds;
                if (b == count) continue;
                turned |= turn(matrix + a * count, matrix + b * count, count,
                               NEGLIGIBLE * trace * trace);
            }
            __syncthreads();
        }
        turned = block_reduce(turned, Max(), votes);
    }
}

// Shared memory holds a double for each warp, and count + 1 for each row of the longest span.
extern "C" __global__ void __launch_bounds__(THREADS)
    pca(const Stretch* spans, const uint32_t* rows, const float* states, uint32_t pitch,
        float* pooled, int directions, double floor) {
    const Stretch stretch = spans[blockIdx.x];
    const Span span = {rows + stretch.start, states, pitch, int(stretch.len)};
    const int count = span.count;
    double *values = dynamic_shared<double>() + WARPS, *matrix = values + count;
    const double trace = centred_products(span, matrix, values);
    if (isfinite(trace)) orthogonalize(matrix, count, trace, dynamic_shared<int>());
    for (int row = threadIdx.x / WARP; row < count; row += WARPS) {
        const double squares = inner(matrix + row * count, matrix + row * count, count);
        if (threadIdx.x % WARP == 0) values[row] = sqrt(squares);
    }
    __syncthreads();

    pooled += size_t{blockIdx.x} * directions * pitch;
    double first = 0, before = INFINITY;
    for (int direction = 0, taken = -1; direction < directions; ++direction, pooled += pitch) {
        // The largest value that comes after the one before. Of equal ones the first row leads.
        double value = 0;
        int best = 0;
        for (int row = 0; row < count; ++row) {
            const bool is_left = values[row] < before || (values[row] == before && row > taken);
            if (is_left && values[row] > value) value = values[row], best = row;
        }
        first = max(first, value), before = value, taken = best;

        const double* vector = matrix + best * count;
        double scale = value > floor * first ? rsqrt(value) / value : 0;
        if (vector[count - 1] < 0) scale = -scale;
        for (uint32_t column = threadIdx.x; column < pitch; column += THREADS) {
            // A vector's entries add up to zero, so the rows' origin does not matter.
            double sum = 0;
            for (int row = 0; row < count; ++row) sum += vector[row] * span.offset(row, column);
            pooled[column] = isfinite(trace) ? float(sum * scale) : NAN;
        }
    }
}

}  // namespace principal
