// Reduces a problem's core A to a block tridiagonal Q^T A Q, and its border B to B Q. A step clears
// one column of tiles with 32 Householder reflectors, Q = I - V T V^T:
//
//   Y = A V      W = Y T - V (T^T V^T Y T) / 2      A -= W V^T + V W^T
//
// The border takes part as rows of A where V is zero. Going on to a tridiagonal would read the
// matrix once for each column instead of once for 32, and the determinants do not need it.
#include "long.cuh"

namespace long_spans {

// A step's view of a job. Its tiles of V and W are numbered like the rows of the matrix.
struct Reduction : Job {
    // The first row of tiles that the step changes.
    int top;

    __device__ __forceinline__ Reduction(const Jobs& jobs, int step) : Job(jobs), top(step + 1) {}
    __device__ __forceinline__ bool is_done() const { return top + 1 >= core; }
    __device__ __forceinline__ Stored v(int row) const { return spare(row); }
    __device__ __forceinline__ Stored w(int row) const { return spare(side + row); }
    __device__ __forceinline__ Stored t_transposed() const { return spare(2 * side); }
};

constexpr int REFLECTOR_WARPS = 16;
// The numbers of rows that a warp has in flight, and that the whole block has.
constexpr int ROWS_AT_ONCE = 8, ROWS_A_ROUND = REFLECTOR_WARPS * ROWS_AT_ONCE;
// A column whose squares sum to less is taken as cleared, before underflow can spoil its reflector.
constexpr double NEGLIGIBLE = 1e-280;

struct ReflectorScratch {
    // There are two copies of each, so that a column takes only one barrier.
    double sums[2][REFLECTOR_WARPS][TILE], heads[2][TILE];
    // overlaps[j][c] = <v[j], v[c]> for c < j, and reflector j's factor tau for c = j.
    double overlaps[TILE][TILE];
};

// One block: QR of the panel under the diagonal, which gives V and T, and leaves R in its top tile.
// A lane has a column. Each pass applies one reflector and takes the products for the next.
extern "C" __global__ void __launch_bounds__(REFLECTOR_WARPS * WARP)
    band_reflectors(Jobs jobs, int step) {
    const Reduction job(jobs, step);
    if (job.is_done()) return;
    ReflectorScratch& scratch = *dynamic_shared<ReflectorScratch>();
    const Stored panel = job.v(job.top);
    const int rows = (job.core - job.top) * TILE;

    // These describe the last reflector: its column's new head, the scale that makes its tail, and
    // how much of it this lane's column loses.
    double head = 0, scale = 0, loss = 0;
    for (int column = 0; column <= TILE; ++column) {
        const int last = column - 1, turn = column % 2;
        double sum = 0;
        for (int start = warp() * ROWS_AT_ONCE; start < rows; start += ROWS_A_ROUND) {
            const double* from = column ? panel.row(start)
                                        : job.tile(job.top + start / TILE, step).row(start % TILE);
            double entries[ROWS_AT_ONCE];
#pragma unroll
            for (int i = 0; i < ROWS_AT_ONCE; ++i) entries[i] = from[i * TILE + lane()];
#pragma unroll
            for (int i = 0; i < ROWS_AT_ONCE; ++i) {
                const int row = start + i;
                double entry = entries[i];
                const double tail = __shfl_sync(ALL_LANES, entry, last) * scale;
                if (row > last) entry = lane() == last ? tail : entry - loss * tail;
                if (row == last) entry = lane() == last ? head : entry - loss;
                panel.row(row)[lane()] = entry;
                const double next = __shfl_sync(ALL_LANES, entry, column);
                if (row > column) sum += next * entry;
                if (row == column) scratch.heads[turn][lane()] = entry;
            }
        }
        if (column == TILE) break;
        scratch.sums[turn][warp()][lane()] = sum;
        __syncthreads();

        sum = 0;
#pragma unroll
        for (int part = 0; part < REFLECTOR_WARPS; ++part) sum += scratch.sums[turn][part][lane()];
        const double squares = __shfl_sync(ALL_LANES, sum, column);
        const double old = scratch.heads[turn][column];
        const bool is_clear = squares < NEGLIGIBLE;
        head = is_clear ? old : -copysign(sqrt(old * old + squares), old);
        scale = is_clear ? 0 : 1 / (old - head);
        const double tau = is_clear ? 0 : (head - old) / head;
        const double overlap = scratch.heads[turn][lane()] + scale * sum;
        loss = lane() > column ? tau * overlap : 0;
        if (warp() == 0) scratch.overlaps[column][lane()] = lane() == column ? tau : overlap;
    }
    __syncthreads();

    for (int row = warp(); row < TILE; row += REFLECTOR_WARPS) {
        const double entry = panel.row(row)[lane()];
        job.tile(job.top, step).row(row)[lane()] = lane() < row ? 0 : entry;
        panel.row(row)[lane()] = lane() < row ? entry : lane() == row;
    }
    if (warp() != 0) return;
    // A lane has a row of T.
    double t[TILE];
#pragma unroll
    for (int column = 0; column < TILE; ++column) {
        double sum = lane() == column;
#pragma unroll
        for (int before = 0; before < column; ++before) {
            sum -= t[before] * scratch.overlaps[column][before];
        }
        t[column] = sum * scratch.overlaps[column][column];
        job.t_transposed().row(column)[lane()] = t[column];
    }
}

// One block: one tile of Y, kept in W's place. Its warps split the sum. Shared memory: a tile.
extern "C" __global__ void __launch_bounds__(SQUARE_THREADS, 3) band_multiply(Jobs jobs, int step) {
    const Reduction job(jobs, step);
    const int row = job.top + blockIdx.y;
    if (job.is_done() || row >= job.side) return;
    Tile tile;
    for (int column = job.top + warp(); column < job.core; column += SQUARE_THREADS / WARP) {
        if (column <= row) {
            tile.add_product(job.tile(row, column), Transposed{job.v(column)});
        } else {
            tile.add_product(Transposed{job.tile(column, row)}, Transposed{job.v(column)});
        }
    }
    tile.sum_over_warps(Staged::at(0));
    if (warp() == 0) copy(Staged::at(0), job.w(row));
}

constexpr int WEIGHT_WARPS = 8;

// One block: turns a job's Y into W. Shared memory: a tile.
extern "C" __global__ void __launch_bounds__(WEIGHT_WARPS * WARP)
    band_weights(Jobs jobs, int step) {
    const Reduction job(jobs, step);
    if (job.is_done()) return;
    const Staged middle = Staged::at(0);
    Tile tile;
    for (int row = job.top + warp(); row < job.core; row += WEIGHT_WARPS) {
        tile.add_product(Transposed{job.v(row)}, Transposed{job.w(row)});
    }
    tile.sum_over_warps(middle);
    if (warp() == 0) {
        // V^T Y is symmetric, and so is the result: either stands for its transpose.
        tile = Tile();
        tile.add_product(job.t_transposed(), middle);
        tile.write(middle);
        tile = Tile();
        tile.add_product(middle, job.t_transposed());
        tile.write(middle, 0.5);
    }
    __syncthreads();
    for (int row = job.top + warp(); row < job.side; row += WEIGHT_WARPS) {
        tile = Tile();
        tile.add_product(job.w(row), job.t_transposed());
        if (row < job.core) tile.add_product<-1>(job.v(row), middle);
        tile.write(job.w(row));
    }
}

// One warp: one tile of the core or the border.
extern "C" __global__ void __launch_bounds__(SQUARE_THREADS, 3) band_update(Jobs jobs, int step) {
    const Reduction job(jobs, step);
    const int row = job.top + square_row(), column = job.top + square_column();
    if (job.is_done() || column >= job.core || !job.has(row, column)) return;
    Tile tile;
    tile.read(job.tile(row, column));
    tile.add_product<-1>(job.w(row), job.v(column));
    if (row < job.core) tile.add_product<-1>(job.v(row), job.w(column));
    tile.write(job.tile(row, column));
}

}  // namespace long_spans
