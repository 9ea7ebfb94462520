// The matrices of short spans, as packed lower triangles in shared memory with a thread for each
// row. Sixteen triangular numbers from a multiple of sixteen all differ modulo 16, so threads that
// walk along their rows meet no bank conflict, and neither do threads that walk down their columns.
#pragma once

#include "measures.cuh"

namespace triangles {

constexpr int MOST_ROWS = 256, MOST_WARPS = MOST_ROWS / WARP;
// The least square of an off-diagonal entry that is divided by, in a matrix of trace 1.
constexpr double FLOOR = 1e-60;

struct Span {
    uint32_t index;
    Stretch lines;
};

// Matrix i is span i / layers at layer i % layers, so the largest are first.
struct Wave {
    const double* entries;
    const Span* spans;
    const uint32_t* lines;
    // The measures of the wave's first layer.
    Measures* measures;
    uint32_t entries_a_layer, measures_a_layer, layers, matrices;

    __device__ __forceinline__ int size_of(uint32_t matrix) const {
        return spans[matrix / layers].lines.len;
    }

    __device__ __forceinline__ Measures& measures_of(uint32_t matrix) const {
        return measures[size_t{matrix % layers} * measures_a_layer + spans[matrix / layers].index];
    }
};

// Where a row of a packed triangle starts.
__device__ __forceinline__ int start(int row) { return row * (row + 1) / 2; }

// Copies the block's matrix. A thread writes its column, and sees the others after a barrier.
__device__ __forceinline__ void gather(const Wave& wave, int size, double* triangle) {
    constexpr int IN_FLIGHT = 8;
    const double* entries = wave.entries + size_t{blockIdx.x % wave.layers} * wave.entries_a_layer;
    const uint32_t* lines = wave.lines + wave.spans[blockIdx.x / wave.layers].lines.start;
    const int column = threadIdx.x;
    for (int first = column / WARP * WARP; first < size; first += IN_FLIGHT) {
        double values[IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; ++i) {
            // Outside the triangle this reads the nearest entry inside it, so the load needs no
            // branch.
            const int row = min(first + i, size - 1);
            values[i] = entries[lines[row] + min(column, row)];
        }
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; ++i) {
            const int row = first + i;
            if (column <= row && row < size) triangle[start(row) + column] = values[i];
        }
    }
}

}  // namespace triangles
