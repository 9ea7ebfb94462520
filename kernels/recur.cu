// The gated delta rule, for the segments of one wave. Grid: slices x value heads x segments.
//
// The columns of a head's matrix do not meet, so a block takes a slice of 16 or 32 of them through
// its segment's rows, in registers. Eight lanes share two columns, and each has every eighth quad
// of them. Rows are copied to shared memory a tile ahead, since each must wait for the one before.
#include "recurrence.cuh"

namespace recurrence {

constexpr int MAX_KEY = 128, MAX_SLICE = 32;
// The lanes that share columns, those columns, and a lane's quads of each.
constexpr int LANES = 8, COLUMNS = 2, QUADS = MAX_KEY / QUAD / LANES;
// A row in shared memory is a query, a key, the head's factors and the slice of its value.
constexpr int KEY = MAX_KEY, FACTORS = 2 * MAX_KEY, VALUE = FACTORS + QUAD;
constexpr int ROW_PITCH = VALUE + MAX_SLICE, TILE = 8;

// This mirrors Segment in src/plan/recurrence/mod.rs.
struct Segment {
    Stretch rows;
    uint32_t from, to;
};

// Starts to copy a tile of rows for this block. Queries and keys are filled up with zeros.
__device__ __forceinline__ void fetch_tile(const Shape& shape, const float* inputs, int rows,
                                           int slice, float* tile) {
    const int head = blockIdx.y, keys = shape.key_heads * shape.key_pitch;
    const int query = head / (shape.value_heads / shape.key_heads) * shape.key_pitch;
    for (int at = first_column(); at < VALUE + slice; at += column_step()) {
        const bool exists = at >= FACTORS || at % MAX_KEY < shape.key_pitch;
        int column = query + at / MAX_KEY * keys + (exists ? at % MAX_KEY : 0);
        if (at == FACTORS) column = shape.channels + head * QUAD;
        if (at >= VALUE) column = 2 * keys + head * shape.value_pitch + blockIdx.x * slice + at - VALUE;
        for (int row = 0; row < min(rows, TILE); ++row) {
            cp_async_16(tile + row * ROW_PITCH + at, inputs + row * shape.input_pitch + column, exists);
        }
    }
    cp_async_commit();
}

// The dot product of a query or a key with a column, which all of that column's lanes get.
__device__ __forceinline__ float dot(const float4 (&a)[QUADS], const float4 (&b)[QUADS]) {
    float4 sums = a[0] * b[0];
#pragma unroll
    for (int i = 1; i < QUADS; ++i) sums = sums + a[i] * b[i];
    return warp_reduce<LANES>((sums.x + sums.y) + (sums.z + sums.w), Sum());
}

// Saves the window after a segment. Its blocks share the channels, and a thread reads all of its
// own before it writes any, so the window can move in place.
__device__ __forceinline__ void slide_window(const Product& product, const Shape& shape,
                                             const States& states, const Segment& segment) {
    const int block = blockIdx.y * gridDim.x + blockIdx.x, rows = segment.rows.len;
    for (int column = block * column_step() + first_column(); column < shape.channels;
         column += gridDim.x * gridDim.y * column_step()) {
        float4 lines[TAPS - 1] = {};
#pragma unroll
        for (int back = 0; back < TAPS - 1; ++back) {
            if (back < rows) {
                lines[back] = load_product(product, segment.rows.start + rows - 1 - back, column);
            } else if (segment.from != NO_STATE) {
                const float* window = states.window(segment.from);
                lines[back] = load<float4>(window + (back - rows) * shape.channels + column);
            }
        }
#pragma unroll
        for (int back = 0; back < TAPS - 1; ++back) {
            store(states.window(segment.to) + back * shape.channels + column, lines[back]);
        }
    }
}

// Shared memory: two tiles. The outputs are [row][value head].
extern "C" __global__ void __launch_bounds__(MAX_SLICE / COLUMNS * LANES)
    recur(const Segment* segments, Shape shape, States states, const float* inputs, Product product,
          float* outputs) {
    const Segment segment = segments[blockIdx.z];
    const int rows = segment.rows.len, slice = blockDim.x / LANES * COLUMNS;
    const int own = threadIdx.x / LANES * COLUMNS, first_entry = threadIdx.x % LANES * QUAD;
    const int column = blockIdx.y * shape.value_pitch + blockIdx.x * slice + own;
    const size_t width = shape.value_heads * shape.value_pitch;
    inputs += size_t(segment.rows.start) * shape.input_pitch;
    outputs += segment.rows.start * width + column;
    float* tiles = dynamic_shared<float>();
    fetch_tile(shape, inputs, rows, slice, tiles);

    float4 state[COLUMNS][QUADS] = {};
    const auto each_quad = [&](uint32_t saved, auto visit) {
        float* start = states.matrices(saved) + column * shape.key_pitch;
#pragma unroll
        for (int i = 0; i < COLUMNS * QUADS; ++i) {
            const int entry = first_entry + i % QUADS * LANES * QUAD;
            float* place = start + i / QUADS * shape.key_pitch + entry;
            if (entry < shape.key_pitch) visit(state[i / QUADS][i % QUADS], place);
        }
    };
    if (segment.from != NO_STATE) {
        each_quad(segment.from, [](float4& quad, float* place) { quad = load<float4>(place); });
    }

    for (int start = 0; start < rows; start += TILE) {
        // After this barrier the tile has arrived, and no thread reads the other one any more.
        cp_async_wait<0>();
        __syncthreads();
        const int turn = start / TILE % 2, next = start + TILE;
        fetch_tile(shape, inputs + size_t(next) * shape.input_pitch, rows - next, slice,
                   tiles + (1 - turn) * TILE * ROW_PITCH);
        for (int row = start; row < min(rows, next); ++row) {
            const float* token = tiles + (turn * TILE + row - start) * ROW_PITCH;
            float4 query[QUADS], key[QUADS];
#pragma unroll
            for (int i = 0; i < QUADS; ++i) {
                query[i] = load<float4>(token + first_entry + i * LANES * QUAD);
                key[i] = load<float4>(token + KEY + first_entry + i * LANES * QUAD);
            }
            const float decay = token[FACTORS], strength = token[FACTORS + 1];
            float output[COLUMNS];
#pragma unroll
            for (int c = 0; c < COLUMNS; ++c) {
                const float change = strength * (token[VALUE + own + c] - decay * dot(key, state[c]));
#pragma unroll
                for (int i = 0; i < QUADS; ++i) state[c][i] = state[c][i] * decay + key[i] * change;
                output[c] = dot(query, state[c]);
            }
            if (first_entry == 0) store(outputs + row * width, make_float2(output[0], output[1]));
        }
    }

    if (segment.to == NO_STATE) return;
    each_quad(segment.to, [](float4& quad, float* place) { store(place, quad); });
    slide_window(product, shape, states, segment);
}

}  // namespace recurrence
