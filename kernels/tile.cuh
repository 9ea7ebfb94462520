// Dense f64 algebra on tiles of 32 x 32, each handled by one whole warp.
#pragma once

#include "common.cuh"

namespace tiles {

constexpr int TILE = 32;
constexpr int TILE_LEN = TILE * TILE;

__device__ __forceinline__ int lane() { return threadIdx.x % WARP; }
__device__ __forceinline__ int warp() { return threadIdx.x / WARP; }

// A tile in global memory, row by row.
struct Stored {
    double* values;

    __device__ __forceinline__ double* row(int index) const { return values + index * TILE; }
    __device__ __forceinline__ double2 pair(int index, int column) const {
        return load<double2>(row(index) + column);
    }
};

// Eight lanes read neighbouring columns, so whole sectors are used here too.
struct Transposed {
    Stored tile;

    __device__ __forceinline__ double2 pair(int index, int column) const {
        return make_double2(tile.row(column)[index], tile.row(column + 1)[index]);
    }
};

// A tile in shared memory. Even rows are 16 bytes apart in the banks, and each odd row 64 bytes
// from the even one before it. So neither a row for each lane nor a fragment has a bank conflict.
struct Staged {
    static constexpr int PITCH = TILE + 2, ODD_ROWS = TILE / 2 * PITCH + 8;
    static constexpr int LEN = ODD_ROWS + TILE / 2 * PITCH;
    double* values;

    // The block's shared memory, as a list of tiles.
    static __device__ __forceinline__ Staged at(int index) {
        return {dynamic_shared<double>() + index * LEN};
    }
    __device__ __forceinline__ double* row(int index) const {
        return values + index / 2 * PITCH + index % 2 * ODD_ROWS;
    }
    __device__ __forceinline__ double2 pair(int index, int column) const {
        return load<double2>(row(index) + column);
    }
};

// A tile in registers: sums[i][j] is row 8i + g, columns 8j + 2t and 8j + 2t + 1. A lane reads the
// same places of a factor, so a tile that was stored can be multiplied without a barrier.
struct Tile {
    double sums[4][4][2] = {};

    // Calls visit(pair of sums, row, column) for this lane's part.
    template <class Visit>
    __device__ __forceinline__ void each(Visit visit) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
#pragma unroll
            for (int j = 0; j < 4; ++j) {
                visit(sums[i][j], 8 * i + lane() / 4, 8 * j + lane() % 4 * 2);
            }
        }
    }

    template <class From>
    __device__ __forceinline__ void read(From from) {
        each([&](double (&sum)[2], int row, int column) {
            const double2 pair = from.pair(row, column);
            sum[0] = pair.x, sum[1] = pair.y;
        });
    }

    template <class To>
    __device__ __forceinline__ void write(To to, double scale = 1) {
        each([&](double (&sum)[2], int row, int column) {
            store(to.row(row) + column, make_double2(sum[0] * scale, sum[1] * scale));
        });
    }

    // Adds four terms to each sum. left(i) is of row 8i + g, and right(j) of column 8j + g; the
    // four lanes that share g each give another term.
    template <class Left, class Right>
    __device__ __forceinline__ void add_terms(Left left, Right right) {
        const double of_columns[4] = {right(0), right(1), right(2), right(3)};
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const double of_row = left(i);
#pragma unroll
            for (int j = 0; j < 4; ++j) mma_f64(sums[i][j], of_row, of_columns[j]);
        }
    }

    // Adds SIGN * left * right^T.
    template <int SIGN = 1, class Left, class Right>
    __device__ __forceinline__ void add_product(Left left, Right right) {
#pragma unroll 1
        for (int k = 0; k < TILE; k += 8) {
            double2 a[4], b[4];
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                a[i] = left.pair(8 * i + lane() / 4, k + lane() % 4 * 2);
                b[i] = right.pair(8 * i + lane() / 4, k + lane() % 4 * 2);
            }
            add_terms([&](int i) { return SIGN * a[i].x; }, [&](int j) { return b[j].x; });
            add_terms([&](int i) { return SIGN * a[i].y; }, [&](int j) { return b[j].y; });
        }
    }

    // Leaves the sum of all the block's tiles in `total`, for every warp to read.
    __device__ __forceinline__ void sum_over_warps(Staged total) {
        for (int turn = 0; turn < int(blockDim.x) / WARP; ++turn) {
            if (warp() == turn) {
                each([&](double (&sum)[2], int row, int column) {
                    const double2 pair = turn ? total.pair(row, column) : make_double2(0, 0);
                    store(total.row(row) + column, make_double2(sum[0] + pair.x, sum[1] + pair.y));
                });
            }
            __syncthreads();
        }
    }
};

template <class From, class To>
__device__ __forceinline__ void copy(From from, To to) {
    Tile tile;
    tile.read(from);
    tile.write(to);
}

// A lane's row of a tile.
struct Row {
    double entries[TILE];

    __device__ __forceinline__ explicit Row(Staged from) {
#pragma unroll
        for (int column = 0; column < TILE; column += 2) {
            const double2 pair = from.pair(lane(), column);
            entries[column] = pair.x, entries[column + 1] = pair.y;
        }
    }

    // Takes entries[pivot] times that column of the factor from the entries to its right.
    __device__ __forceinline__ void eliminate(int pivot, Staged factor) {
#pragma unroll
        for (int column = 0; column < TILE; column += 2) {
            if (column + 1 <= pivot) continue;
            const double2 pair = factor.pair(pivot, column);
            if (column > pivot) entries[column] -= entries[pivot] * pair.x;
            entries[column + 1] -= entries[pivot] * pair.y;
        }
    }
};

// Cholesky of tile + diag(shift), with a row for each lane. Leaves L^T with its diagonal inverted,
// and returns the lane's pivot less its shift, which a large shift would round away. Entries left
// of column `first` count as zero, whatever they hold, which keeps diagonal blocks apart.
__device__ __forceinline__ double factorise(Staged tile, double shift, int first = 0) {
    __syncwarp();
    Row row(tile);
    __syncwarp();
    double excess = 0;
#pragma unroll
    for (int pivot = 0; pivot < TILE; ++pivot) {
        double& entry = row.entries[pivot];
        if (lane() == pivot) excess = entry;
        const double inverse = rsqrt(__shfl_sync(ALL_LANES, entry + shift, pivot));
        entry = pivot < first ? 0 : entry * inverse;
        tile.row(pivot)[lane()] = lane() == pivot ? inverse : entry;
        __syncwarp();
        row.eliminate(pivot, tile);
    }
    return excess;
}

// tile = tile L^-T, for what `factorise` left. It needs a barrier before it and after it.
__device__ __forceinline__ void solve(Staged tile, Staged factor) {
    Row row(tile);
#pragma unroll
    for (int pivot = 0; pivot < TILE; ++pivot) {
        row.entries[pivot] *= factor.row(pivot)[pivot];
        row.eliminate(pivot, factor);
    }
#pragma unroll
    for (int column = 0; column < TILE; column += 2) {
        const double2 pair = make_double2(row.entries[column], row.entries[column + 1]);
        store(tile.row(lane()) + column, pair);
    }
}

}  // namespace tiles
