// The matrices of long spans at one layer, in f64. One warp: one tile. Each lane loads four f32 at
// once and widens them in registers, so nothing goes through shared memory.
#include "long.cuh"

namespace long_spans {

struct States {
    const float* values;
    uint64_t pitch;

    // Four entries of a row, or zeros beyond the states.
    __device__ __forceinline__ float4 quad(uint32_t row, uint32_t column) const {
        if (row == PADDING || column >= pitch) return make_float4(0, 0, 0, 0);
        return load<float4>(values + row * pitch + column);
    }
};

__device__ __forceinline__ double entry(float4 quad, int index) {
    return index == 0 ? quad.x : index == 1 ? quad.y : index == 2 ? quad.z : quad.w;
}

// One warp: the squared norm of one row. There are whole blocks of them.
extern "C" __global__ void __launch_bounds__(SQUARE_THREADS)
    row_norms(const uint32_t* rows, States states, double* norms) {
    const size_t index = size_t{blockIdx.x} * (SQUARE_THREADS / WARP) + warp();
    const uint32_t row = rows[index];
    double sum = 0;
    for (uint32_t column = 4 * lane(); column < states.pitch; column += 4 * WARP) {
        const float4 quad = states.quad(row, column);
#pragma unroll
        for (int i = 0; i < 4; ++i) sum += entry(quad, i) * entry(quad, i);
    }
    sum = warp_reduce(sum, Sum());
    if (lane() == 0) norms[index] = sum;
}

// Both statistics start from the same matrix, so `twins`, unless it is null, gets a copy.
extern "C" __global__ void __launch_bounds__(SQUARE_THREADS, 3)
    gram_narrow(Jobs jobs, States states, double* twins) {
    const Job job(jobs);
    const int row = square_row(), column = square_column();
    if (job.is_wide() || !job.has(row, column)) return;

    const uint32_t* rows = jobs.rows + job.problem.shared.start + lane() / 4;
    uint32_t left[4], right[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        left[i] = rows[row * TILE + 8 * i];
        right[i] = rows[column * TILE + 8 * i];
    }
    Tile tile;
    for (uint32_t start = 0; start < states.pitch; start += 16) {
        float4 a[4], b[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            a[i] = states.quad(left[i], start + lane() % 4 * 4);
            b[i] = states.quad(right[i], start + lane() % 4 * 4);
        }
#pragma unroll
        for (int k = 0; k < 4; ++k) {
            tile.add_terms([&](int i) { return entry(a[i], k); },
                           [&](int j) { return entry(b[j], k); });
        }
    }
    const Stored to = job.tile(row, column);
    tile.write(to);
    if (twins) tile.write(Stored{twins + (to.values - jobs.matrices)});
}

// If `weighted`, each shared row's terms are divided by its shift.
extern "C" __global__ void __launch_bounds__(SQUARE_THREADS, 3)
    gram_wide(Jobs jobs, States states, int weighted) {
    const Job job(jobs);
    const int row = square_row(), column = square_column();
    if (!job.is_wide() || !job.has(row, column) || (weighted && !job.problem.factorised)) return;

    const Stored to = job.tile(row, column);
    Tile tile;
    if (row >= job.core) {
        // The corner lies beyond the last column of the states, so it gets zeros.
        const uint32_t* rows = jobs.rows + job.problem.border.start + (row - job.core) * TILE;
        tile.each([&](double (&sum)[2], int i, int j) {
            const float4 quad = states.quad(rows[i], column * TILE + j / 4 * 4);
            sum[0] = entry(quad, j % 4), sum[1] = entry(quad, j % 4 + 1);
        });
        tile.write(to);
        return;
    }

    const int g = lane() / 4, t = lane() % 4;
    for (uint32_t start = job.problem.shared.start; start < job.problem.border.start; start += 16) {
        float4 a[4], b[4];
#pragma unroll
        for (int k = 0; k < 4; ++k) {
            const uint32_t state = jobs.rows[start + 4 * k + t];
            a[k] = states.quad(state, row * TILE + 4 * g);
            b[k] = states.quad(state, column * TILE + 4 * g);
        }
        // One division serves all 16 rows.
        const double weights = weighted ? 1 / jobs.shift(job.norms[start + lane() % 16]) : 1;
#pragma unroll
        for (int k = 0; k < 4; ++k) {
            const double weight = __shfl_sync(ALL_LANES, weights, 4 * k + t);
            tile.add_terms([&](int i) { return entry(a[k], i) * weight; },
                           [&](int j) { return entry(b[k], j); });
        }
    }
    // A lane gave four neighbouring columns of the states, so sums[i][j][e] is of row 4g + i and
    // column 4 (2t + e) + j.
#pragma unroll
    for (int i = 0; i < 4; ++i) {
#pragma unroll
        for (int at = 0; at < 8; at += 2) {
            const auto& sums = tile.sums[i];
            store(to.row(4 * g + i) + 8 * t + at,
                  make_double2(sums[at % 4][at / 4], sums[at % 4 + 1][at / 4]));
        }
    }
}

}  // namespace long_spans
