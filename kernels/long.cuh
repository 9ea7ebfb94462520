// What the kernels for long spans share. src/plan/long.rs describes a problem's matrix, and
// src/backend/long.rs the method. blockIdx.x is always the job: one problem at one layer.
#pragma once

#include "measures.cuh"
#include "tile.cuh"

namespace long_spans {

using namespace tiles;

// These three mirror their namesakes in src/plan/long.rs.
constexpr uint32_t PADDING = 0xffffffffu;

struct Problem {
    Stretch shared, border, members;
    uint32_t core, factorised;
    uint64_t first_tile;
};

struct Member {
    uint32_t span;
    Stretch own;
    uint32_t singular;
};

// This mirrors JobsArgument in src/backend/cuda/long.rs.
struct Jobs {
    const Problem* problems;
    const Member* members;
    const uint32_t* rows;
    double* norms;
    double* matrices;
    uint64_t problem_count, rows_len, layer_len, spans;
    double ridge;

    // What hidden_score adds to the diagonal entry of a row with this squared norm.
    __device__ __forceinline__ double shift(double norm) const { return ridge + JITTER * norm; }
};

// Where a lane's row of a border tile belongs.
struct Place {
    // The row's member, as an index among the problem's members, or -1 for padding.
    int member;
    // The lane that has the member's first row.
    int first;
    bool is_last;

    // Combines the values from the member's first row to this one. The whole warp calls it.
    template <class Combine>
    __device__ __forceinline__ double scan(double value, Combine combine) const {
        double total = value;
        for (int other = 0; other < TILE; ++other) {
            const double term = __shfl_sync(ALL_LANES, value, other);
            if (other >= first && other < lane()) total = combine(total, term);
        }
        return total;
    }
};

// A matrix is its lower triangle of tiles, each stored whole. Of the corner, only the tiles on the
// diagonal are ever touched.
struct Job {
    Problem problem;
    int layer;
    // The sides of the core and of the whole matrix, counted in tiles.
    int core, side;
    const Member* members;
    double* norms;
    double* matrix;

    __device__ __forceinline__ explicit Job(const Jobs& jobs) {
        problem = jobs.problems[blockIdx.x % uint32_t(jobs.problem_count)];
        layer = blockIdx.x / uint32_t(jobs.problem_count);
        core = max(1, int(problem.core + TILE - 1) / TILE);
        side = core + problem.border.len / TILE;
        members = jobs.members + problem.members.start;
        norms = jobs.norms + layer * jobs.rows_len;
        matrix = jobs.matrices + layer * jobs.layer_len +
                 (problem.first_tile - jobs.problems[0].first_tile) * TILE_LEN;
    }

    __device__ __forceinline__ bool is_wide() const { return problem.core < problem.shared.len; }

    __device__ __forceinline__ bool has(int row, int column) const {
        return row < side && (column == row || (column < row && column < core));
    }

    __device__ __forceinline__ Stored tile(int row, int column) const {
        return {matrix + size_t(row * (row + 1) / 2 + column) * TILE_LEN};
    }

    // One of the 2 * side + 1 tiles that follow the triangle.
    __device__ __forceinline__ Stored spare(int index) const { return tile(side, index); }

    // Where this lane's row of a border tile stands in the list of rows.
    __device__ __forceinline__ uint32_t border_row(int row) const {
        return problem.border.start + (row - core) * TILE + lane();
    }

    __device__ __forceinline__ Place place_of(int row) const {
        Place place = {-1, lane(), false};
        for (int member = 0; member < int(problem.members.len); ++member) {
            const Stretch own = members[member].own;
            const uint32_t before = border_row(row) - own.start;
            if (before < own.len) place = {member, lane() - int(before), before + 1 == own.len};
        }
        return place;
    }
};

// Kernels that write a tile for each warp run blocks of 2 x 2 warps, which share their factors in
// L1. These count from the top left of the grid.
constexpr int SQUARE_THREADS = 4 * WARP;

__device__ __forceinline__ int square_row() { return 2 * blockIdx.y + warp() / 2; }
__device__ __forceinline__ int square_column() { return 2 * blockIdx.z + warp() % 2; }

}  // namespace long_spans
