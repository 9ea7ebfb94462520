// Householder's reduction of short spans' matrices to tridiagonal form. One block: one matrix.
//
// Step i reflects row i onto its last off-diagonal entry, which takes v w^T + w v^T from the rows
// before it. That update waits for the next step, which applies it while it multiplies. The product
// is taken with the row as it stands and corrected afterwards, which saves the norm's own barrier.
#include "triangles.cuh"

namespace triangles {

// The number of entries that a thread loads before it uses one. It divides the size of a warp.
constexpr int QUAD = 4;

// Every lane gives the same address, so one broadcast serves two values.
__device__ __forceinline__ void load_quad(double (&to)[QUAD], const double* from) {
    const double2 low = load<double2>(from), high = load<double2>(from + 2);
    to[0] = low.x, to[1] = low.y, to[2] = high.x, to[3] = high.y;
}

// One entry of each vector of the update.
struct Update {
    double v, w;

    __device__ __forceinline__ double applied_to(double entry, Update column) const {
        return entry - w * column.v - v * column.w;
    }
};

// Updates this thread's row up to the diagonal, and returns its product with x.
__device__ __forceinline__ double walk_row(double* triangle, Update own, const double* vs,
                                           const double* ws, const double* xs) {
    const int row = threadIdx.x;
    double* entries = triangle + start(row);
    double sum = 0;
    for (int first = 0; first <= row; first += QUAD) {
        double v[QUAD], w[QUAD], x[QUAD], entry[QUAD];
        load_quad(v, vs + first), load_quad(w, ws + first), load_quad(x, xs + first);
#pragma unroll
        for (int i = 0; i < QUAD; ++i) entry[i] = first + i <= row ? entries[first + i] : 0;
#pragma unroll
        for (int i = 0; i < QUAD; ++i) {
            if (first + i > row) continue;
            entry[i] = own.applied_to(entry[i], {v[i], w[i]});
            entries[first + i] = entry[i];
            sum += entry[i] * x[i];
        }
    }
    return sum;
}

// The rest of that product: the row's mirror image is this thread's column, down to row `end`.
__device__ __forceinline__ double walk_column(const double* triangle, int end, const double* xs) {
    const int column = threadIdx.x;
    double sum = 0;
    for (int first = column / WARP * WARP; first < end; first += QUAD) {
        double x[QUAD];
        load_quad(x, xs + first);
        const double* entry = triangle + start(first) + column;
#pragma unroll
        for (int i = 0; i < QUAD; ++i) {
            const int row = first + i;
            sum += (column < row && row < end ? *entry : 0) * x[i];
            entry += row + 1;
        }
    }
    return sum;
}

// Leaves in rows[row][matrix] the diagonal entry and the squared coupling with the next row, for a
// trace of 1. If the trace is zero or not finite, a diagonal entry is NaN.
//
// Shared memory holds three doubles for each thread and for each of MOST_WARPS, and the triangle.
extern "C" __global__ void __launch_bounds__(MOST_ROWS) householder(Wave wave, double2* rows) {
    double* vs = dynamic_shared<double>();
    double *ws = vs + blockDim.x, *xs = ws + blockDim.x, *squares = xs + blockDim.x;
    double *overlaps = squares + MOST_WARPS, *edge_product = overlaps + MOST_WARPS;
    double* triangle = edge_product + MOST_WARPS;
    const int size = wave.size_of(blockIdx.x), row = threadIdx.x;
    gather(wave, size, triangle);
    const double trace = block_reduce(row < size ? triangle[start(row) + row] : 0, Sum{}, overlaps);

    double diagonal = 0, coupling = 0;
    // The waiting update, at this thread's row and at the row to be reflected.
    Update own = {}, at_last = {};
    for (int last = size - 1;; --last) {
        double x = row <= last ? at_last.applied_to(triangle[start(last) + row], own) : 0;
        if (row == last) diagonal = x, x = 0;
        if (last == 0) break;
        vs[row] = own.v, ws[row] = own.w, xs[row] = x;
        const double square = block_reduce(x * x, Sum{}, squares);

        double product = row < last ? walk_row(triangle, own, vs, ws, xs) : 0;
        // The reflection is I - scale v v^T, where v is x with `norm` added to its last entry.
        const double edge = xs[last - 1], norm = copysign(sqrt(square), edge);
        const double scale = square > FLOOR * trace * trace ? 1 / (norm * edge + square) : 0;
        __syncthreads();
        if (row < last) {
            product += walk_column(triangle, last, xs) + norm * triangle[start(last - 1) + row];
            product *= scale;
        }
        if (row == last - 1) x += norm, coupling = square, *edge_product = product;
        const double overlap = 0.5 * scale * block_reduce(x * product, Sum{}, overlaps);

        own = {x, product - overlap * x};
        at_last = {edge + norm, *edge_product - overlap * (edge + norm)};
    }
    if (row < size) {
        store(rows + size_t{threadIdx.x} * wave.matrices + blockIdx.x,
              make_double2(diagonal / trace, coupling / (trace * trace)));
    }
}

}  // namespace triangles
