// Reads someone else's tensors, of any element type and strides. One block: one row.
#include "operand.cuh"

namespace taking {

constexpr int THREADS = 256;

// This mirrors Move in src/backend/observing.rs.
struct Move {
    uint32_t from, to;
};

// This mirrors ForeignView in src/backend/cuda/take.rs. Strides are in elements.
struct Foreign {
    const void* values;
    size_t batch_stride, token_stride, head_stride, column_stride;
    uint32_t tokens, heads, columns;
    Element element;
    // Whether every quad of columns is whole, contiguous and aligned.
    size_t in_quads;

    __device__ __forceinline__ size_t start_of(uint32_t row) const {
        return row / tokens * batch_stride + row % tokens * token_stride;
    }

    __device__ __forceinline__ float at(size_t start, uint32_t column) const {
        if (column >= columns) return 0;
        const size_t offset = start + column * column_stride;
        if (element == Element::F32) return static_cast<const float*>(values)[offset];
        const uint32_t bits = static_cast<const uint16_t*>(values)[offset];
        return element == Element::F16 ? unpack_f16(bits).x : __uint_as_float(bits << 16);
    }

    // Columns past the last are zero.
    __device__ __forceinline__ float4 quad(size_t start, uint32_t column) const {
        if (!in_quads || column >= columns) {
            return make_float4(at(start, column), at(start, column + 1), at(start, column + 2),
                               at(start, column + 3));
        }
        return load_quad(values, element, start + column);
    }
};

// `second.values` is null if there is only one addend.
extern "C" __global__ void __launch_bounds__(THREADS)
    take_rows(const Move* moves, Foreign first, Foreign second, int pitch, float* rows) {
    const Move move = moves[blockIdx.x];
    const size_t starts[2] = {first.start_of(move.from), second.start_of(move.from)};
    float* to = rows + size_t{move.to} * pitch;
    // A row of log diagonals is as long as the number of heads, which need not be whole quads.
    if (pitch % QUAD) {
        for (int column = threadIdx.x; column < pitch; column += blockDim.x) {
            const float value = first.at(starts[0], column);
            to[column] = second.values ? value + second.at(starts[1], column) : value;
        }
        return;
    }
    for (int column = first_column(); column < pitch; column += column_step()) {
        const float4 quad = first.quad(starts[0], column);
        store(to + column, second.values ? quad + second.quad(starts[1], column) : quad);
    }
}

// Scales each head, and stores it as heads.cuh has it: a high and a low part of `size` values.
extern "C" __global__ void __launch_bounds__(THREADS)
    take_heads(const Move* moves, Foreign from, float scale, int size, uint16_t* heads) {
    const Move move = moves[blockIdx.x];
    const size_t start = from.start_of(move.from);
    for (int at = first_column(); at < int(from.heads) * size; at += column_step()) {
        const int head = at / size, column = at % size;
        uint16_t* to = heads + (size_t{move.to} * from.heads + head) * 2 * size + column;
        const float4 quad = from.quad(start + head * from.head_stride, column);
        store_parts<Element::BF16>(to, size, quad * scale);
    }
}

// One warp: one query head at a time.
extern "C" __global__ void __launch_bounds__(THREADS)
    diagonal_from_sums(const Move* moves, Foreign queries, Foreign keys, Foreign sums, float scale,
                       float unit, float* log_diagonal) {
    const Move move = moves[blockIdx.x];
    const uint32_t lane = threadIdx.x % WARP, group = queries.heads / keys.heads;
    for (uint32_t head = threadIdx.x / WARP; head < queries.heads; head += blockDim.x / WARP) {
        const size_t query = queries.start_of(move.from) + head * queries.head_stride;
        const size_t key = keys.start_of(move.from) + head / group * keys.head_stride;
        float product = 0;
        for (uint32_t column = QUAD * lane; column < queries.columns; column += QUAD * WARP) {
            const float4 terms = queries.quad(query, column) * keys.quad(key, column);
            product += terms.x + terms.y + terms.z + terms.w;
        }
        product = warp_reduce(product, Sum());
        if (lane == 0) {
            log_diagonal[size_t{move.to} * queries.heads + head] =
                product * scale - sums.at(sums.start_of(move.from), head) * unit;
        }
    }
}

}  // namespace taking
