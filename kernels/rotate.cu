// Normalises and rotates a chunk's queries and keys, and stores them and its values for `attend`.
// Grid: rows x groups of heads. SIZE / 8 lanes take a query head, or a key head with its value
// head, and each of them a quad of both rotary halves.
#include "heads.cuh"
#include "norm.cuh"
#include "operand.cuh"

namespace rotation {

constexpr int THREADS = 128;

// What multiplies each kind of head as it is stored. As in src/backend/cuda/heads.rs.
struct Factors {
    float queries, keys, values;
};

template <int SIZE>
__device__ __forceinline__ void rotate_heads(const Product& qkv, const uint32_t* positions,
                                             const uint32_t* slots, const float* rope_table,
                                             const Norm& query_norm, const Norm& key_norm,
                                             Factors factors, const Heads& to) {
    constexpr int LANES = SIZE / (2 * QUAD);
    const size_t row = blockIdx.x, slot = slots[to.first_row + row];
    const int head = (blockIdx.y * THREADS + threadIdx.x) / LANES;
    const int half = to.head_width / 2, column = threadIdx.x % LANES * QUAD;
    const bool is_query = head < to.heads, exists = head < to.heads + to.kv_heads;
    // The other lanes of a head write its padding.
    const bool has_values = exists && column < half;

    float4 x[2] = {splat(0), splat(0)}, value[2] = {splat(0), splat(0)};
    float4 cosines = splat(0), sines = splat(0);
    if (has_values) {
        const size_t position = positions[to.first_row + row];
        const float* angles = rope_table + position * to.head_width + column;
        cosines = load<float4>(angles), sines = load<float4>(angles + half);
        const int at = head * to.head_width + column, value_at = at + to.kv_heads * to.head_width;
        load_product<2>(qkv, row, {at, at + half}, x);
        if (!is_query) load_product<2>(qkv, row, {value_at, value_at + half}, value);
    }

    if (query_norm.weights) {
        const Norm norm = is_query ? query_norm : key_norm;
        const float squares = sum_of_squares(x[0]) + sum_of_squares(x[1]);
        const float root = norm.inverse_root(warp_reduce<LANES>(squares, Sum()));
        if (has_values) {
            x[0] = norm.apply(x[0], column, root), x[1] = norm.apply(x[1], half + column, root);
        }
    }
    const float4 first = x[0] * cosines - x[1] * sines, second = x[1] * cosines + x[0] * sines;

    const float magnitude = warp_reduce<LANES>(
        reduce_magnitudes(first, Sum()) + reduce_magnitudes(second, Sum()) +
            reduce_magnitudes(value[0], Sum()) + reduce_magnitudes(value[1], Sum()),
        Sum());
    if (!exists) return;

    const auto store_head = [&](uint16_t* heads, size_t index, float4 first, float4 second,
                                float factor) {
        first = first * factor, second = second * factor;
        uint16_t* start = heads + index * to.parts * SIZE + column;
        uint16_t *first_half = start + (has_values ? 0 : SIZE / 2), *second_half = start + half;
        if (to.parts == 1) {
            store(first_half, narrow<Element::F16>(first));
            store(second_half, narrow<Element::F16>(second));
        } else {
            store_parts<Element::BF16>(first_half, SIZE, first);
            store_parts<Element::BF16>(second_half, SIZE, second);
        }
    };
    if (is_query) {
        store_head(to.queries, row * to.heads + head, first, second, factors.queries);
        return;
    }
    // A mask can replace a logit, but a weight of zero does not cancel a NaN among the values. So a
    // key stands in for its value: the rows that attend to it get NaN, and no others.
    const bool finite = magnitude < 0x1p127f;
    const size_t index = slot * to.kv_heads + head - to.heads;
    store_head(to.keys, index, finite ? first : splat(NAN), second, factors.keys);
    store_head(to.values, index, finite ? value[0] : splat(0), finite ? value[1] : splat(0),
               factors.values);
}

#define ROTATE(SIZE)                                                                              \
    extern "C" __global__ void __launch_bounds__(THREADS)                                         \
        rotate_##SIZE(Product qkv, const uint32_t* positions, const uint32_t* slots,              \
                      const float* rope_table, Norm query_norm, Norm key_norm, Factors factors,   \
                      Heads to) {                                                                 \
        rotate_heads<SIZE>(qkv, positions, slots, rope_table, query_norm, key_norm, factors, to); \
    }

ROTATE(32)
ROTATE(64)
ROTATE(128)
ROTATE(256)

#undef ROTATE

}  // namespace rotation
