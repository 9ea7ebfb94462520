// The Gram entries of short spans, on the f64 tensor cores: see src/plan/short.rs for their layout.
// One block: a tile of 32 nodes against 32 columns, less most of the squares that have no entry.
// f64 because repeated words make G nearly singular.
//
// A batch has few tiles and long states, so the warps of a block split the width and each holds the
// whole tile. No state is then read by two warps, and fragments come straight from global memory.
#include "common.cuh"

namespace short_gram {

constexpr int WARPS = 8;
// A tile is SIDE x SIDE squares of 8 x 8 entries.
constexpr int SIDE = 4, SQUARES = SIDE * SIDE;

struct __align__(16) Node {
    uint32_t row, depth, end, line;
};

struct Tile {
    Stretch nodes, columns;
    uint32_t squares;
};

// Where a lane reads the states of its nodes and of its columns, in float4.
struct Operands {
    const float4* states;
    uint32_t pitch, left[SIDE], right[SIDE];
};

// One `mma` for each square of the pattern. The squares take turns, so none waits for the last.
template <uint32_t PATTERN>
__device__ __forceinline__ void multiply(double (&sums)[SQUARES][2], const float4 (&left)[SIDE],
                                         const float4 (&right)[SIDE], float float4::*part) {
#pragma unroll
    for (int square = 0; square < SQUARES; ++square) {
        const double a = left[square / SIDE].*part, b = right[square % SIDE].*part;
        if (PATTERN >> square & 1) mma_f64(sums[square], a, b);
    }
}

// Sums over this warp's part of the width, for the first pattern that covers `squares`. A test for
// each square would make the compiler widen each factor again for every `mma`.
template <uint32_t PATTERN, uint32_t... OTHERS>
__device__ __forceinline__ void accumulate(double (&sums)[SQUARES][2], uint32_t squares,
                                           const Operands& operands) {
    if constexpr (sizeof...(OTHERS) > 0) {
        if (squares & ~PATTERN) return accumulate<OTHERS...>(sums, squares, operands);
    }
    // A lane's four consecutive values go to four `mma`. Both factors are permuted alike.
    const float4* states = operands.states;
    const uint32_t first = threadIdx.x / WARP * 4 + threadIdx.x % 4;
#pragma unroll 1
    for (uint32_t at = first; at < operands.pitch; at += 4 * WARPS) {
        float4 left[SIDE] = {}, right[SIDE] = {};
#pragma unroll
        for (int i = 0; i < SIDE; ++i) {
            const bool in_row = PATTERN >> SIDE * i & 0xf, in_column = PATTERN >> i & 0x1111;
            if (in_row) left[i] = load<float4>(states + (operands.left[i] + at));
            if (in_column) right[i] = load<float4>(states + (operands.right[i] + at));
        }
        multiply<PATTERN>(sums, left, right, &float4::x);
        multiply<PATTERN>(sums, left, right, &float4::y);
        multiply<PATTERN>(sums, left, right, &float4::z);
        multiply<PATTERN>(sums, left, right, &float4::w);
    }
}

// `pitch` is a multiple of four float4. Shared memory holds a tile of doubles for each warp.
extern "C" __global__ void __launch_bounds__(WARPS* WARP, 2)
    gram(const Tile* tiles, const Node* nodes, const uint32_t* columns, const float4* states,
         uint32_t pitch, double* entries) {
    // The tile is read again after the products, which need every register.
    const Tile& tile = tiles[blockIdx.x];
    const uint32_t warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, g = lane / 4, t = lane % 4;

    // A ragged edge repeats its last state.
    Operands operands = {states, pitch};
#pragma unroll
    for (int i = 0; i < SIDE; ++i) {
        const uint32_t node = tile.nodes.start + min(8 * i + g, tile.nodes.len - 1);
        const uint32_t column = columns[tile.columns.start + min(8 * i + g, tile.columns.len - 1)];
        operands.left[i] = nodes[node].row * pitch;
        operands.right[i] = nodes[column].row * pitch;
    }

    // The patterns cover few columns, few nodes, the diagonal, or everything.
    double sums[SQUARES][2] = {};
    accumulate<0x1111, 0x000f, 0x3333, 0x00ff, 0xf731, 0x7777, 0xffff>(sums, tile.squares,
                                                                       operands);

    double2* partial = dynamic_shared<double2>() + lane;
#pragma unroll
    for (int square = 0; square < SQUARES; ++square) {
        store(partial + (square * WARPS + warp) * WARP,
              make_double2(sums[square][0], sums[square][1]));
    }
    __syncthreads();

    for (uint32_t square = warp; square < SQUARES; square += WARPS) {
        const uint32_t i = square / SIDE * 8 + g, j = square % SIDE * 8 + 2 * t;
        if (i >= tile.nodes.len) break;
        double pair[2] = {};
#pragma unroll
        for (int from = 0; from < WARPS; ++from) {
            const double2 part = load<double2>(partial + (square * WARPS + from) * WARP);
            pair[0] += part.x, pair[1] += part.y;
        }
        const uint32_t node = tile.nodes.start + i;
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            if (j + half >= tile.columns.len) break;
            const uint32_t column = columns[tile.columns.start + j + half];
            if (column <= node && node < nodes[column].end) {
                entries[nodes[node].line + nodes[column].depth] = pair[half];
            }
        }
    }
}

}  // namespace short_gram
