// Normalises and rotates a chunk's queries and keys, and stores them, its values and its gates for
// `attend`. Grid: rows x groups of heads. Up to a warp of lanes takes a query head with its gates,
// or a key head with its value head, and each lane the same quads of both rotary halves.
// Shared memory: two values for each warp.
#include "heads.cuh"
#include "norm.cuh"
#include "operand.cuh"

namespace rotation {

constexpr int THREADS = 128;

// What multiplies each kind of head as it is stored. As in src/backend/cuda/heads.rs.
struct Factors {
    float queries, keys, values;
    // As QueryGrowth in src/checkpoint/block_kinds.rs. The period is 0 if queries do not grow.
    float growth_rate;
    uint32_t growth_period;
};

struct Norms {
    Norm queries, keys, values;
    // Whether the first two each take all of a row's heads as one vector.
    uint32_t span_heads, padding;
};

// A lane's share of a head. Its quads past the head's width are zeros, and fill the padding.
template <int SIZE>
struct Share {
    static constexpr int LANES = SIZE / (2 * QUAD) < WARP ? SIZE / (2 * QUAD) : WARP;
    static constexpr int QUADS = SIZE / (2 * QUAD * LANES);

    // Half the head's width, or 0 if the lane has no head.
    int half;
    float4 quads[QUADS][2] = {};

    __device__ __forceinline__ static int column(int quad) {
        return (quad * LANES + threadIdx.x % LANES) * QUAD;
    }

    // Calls `visit(pair, column)` with each pair of quads that lies in the head.
    template <class Visit>
    __device__ __forceinline__ void each(Visit visit) {
#pragma unroll
        for (int i = 0; i < QUADS; ++i) {
            if (column(i) < half) visit(quads[i], column(i));
        }
    }

    __device__ __forceinline__ void load_from(const Product& product, int head) {
        each([&](float4(&pair)[2], int column) {
            const int at = 2 * half * head + column;
            load_product<2>(product, blockIdx.x, {at, at + half}, pair);
        });
    }

    // Sums `term(quad)` over the head. The whole warp calls it.
    template <class Term>
    __device__ __forceinline__ float sum(Term term) {
        float own = 0;
        each([&](float4(&pair)[2], int) { own += term(pair[0]) + term(pair[1]); });
        return warp_reduce<LANES>(own, Sum());
    }

    __device__ __forceinline__ float squares() {
        return sum([](float4 quad) { return sum_of_squares(quad); });
    }

    __device__ __forceinline__ float magnitude() {
        return sum([](float4 quad) { return reduce_magnitudes(quad, Sum()); });
    }

    // The head's weights start at `first` among the norm's.
    __device__ __forceinline__ void normalize(const Norm& norm, int first, float squares) {
        const float root = norm.inverse_root(squares);
        each([&](float4(&pair)[2], int column) {
            pair[0] = norm.apply(pair[0], first + column, root);
            pair[1] = norm.apply(pair[1], first + half + column, root);
        });
    }

    __device__ __forceinline__ void fill(float value) {
        each([&](float4(&pair)[2], int) { pair[0] = pair[1] = splat(value); });
    }

    __device__ __forceinline__ void store_to(uint16_t* heads, size_t index, int parts,
                                             float factor) const {
#pragma unroll
        for (int i = 0; i < QUADS; ++i) {
            uint16_t* start = heads + index * parts * SIZE + column(i);
            uint16_t *first = start + (column(i) < half ? 0 : SIZE / 2), *second = start + half;
            if (parts == 1) {
                store(first, narrow<Element::F16>(quads[i][0] * factor));
                store(second, narrow<Element::F16>(quads[i][1] * factor));
            } else {
                store_parts<Element::BF16>(first, SIZE, quads[i][0] * factor);
                store_parts<Element::BF16>(second, SIZE, quads[i][1] * factor);
            }
        }
    }
};

// The sum of squares of some columns of the block's row. The whole block calls it.
__device__ __forceinline__ float row_squares(const Product& product, int start, int end,
                                             float* scratch) {
    float squares = 0;
#pragma unroll 1
    for (int column = start + first_column(); column < end; column += QUAD * THREADS) {
        squares += sum_of_squares(load_product(product, blockIdx.x, column));
    }
    return block_reduce(squares, Sum(), scratch);
}

__device__ __forceinline__ float4 sigmoid(float4 a) {
    const auto one = [](float x) { return __fdividef(1, 1 + expf(-x)); };
    return make_float4(one(a.x), one(a.y), one(a.z), one(a.w));
}

// The product has `new_keys` key heads, which is none in a block that reads another's.
template <int SIZE>
__device__ __forceinline__ void rotate_heads(const Product& qkv, int new_keys,
                                             const uint32_t* positions, const uint32_t* slots,
                                             const float* rope_table, const Norms& norms,
                                             const Factors& factors, const Heads& to) {
    const size_t row = blockIdx.x, slot = slots[to.first_row + row];
    const uint32_t position = positions[to.first_row + row];
    const int head = (blockIdx.y * THREADS + threadIdx.x) / Share<SIZE>::LANES;
    const bool is_query = head < to.heads, exists = head < to.heads + new_keys;
    const int half = to.head_width / 2, own_head = is_query ? head : head - to.heads;

    // This comes first, while the registers are free.
    float row_sum = 0;
    if (norms.span_heads) {
        const int keys = to.heads * to.head_width, values = keys + new_keys * to.head_width;
        float* scratch = dynamic_shared<float>();
        const float of_queries = row_squares(qkv, 0, keys, scratch);
        const float of_keys = row_squares(qkv, keys, values, scratch + THREADS / WARP);
        row_sum = is_query ? of_queries : of_keys;
    }

    // Beside a query come its gates, and beside a key its value.
    Share<SIZE> x = {exists ? half : 0}, beside = {exists && (!is_query || to.gates) ? half : 0};
    x.load_from(qkv, head);
    beside.load_from(qkv, is_query ? to.heads + 2 * new_keys + head : head + new_keys);

    if (norms.queries.weights) {
        const Norm norm = is_query ? norms.queries : norms.keys;
        const float squares = norms.span_heads ? row_sum : x.squares();
        x.normalize(norm, norms.span_heads ? own_head * to.head_width : 0, squares);
    }
    if (norms.values.weights) {
        const float squares = beside.squares();
        if (!is_query) beside.normalize(norms.values, 0, squares);
    }
    x.each([&](float4(&pair)[2], int column) {
        const float* angles = rope_table + size_t{position} * to.head_width + column;
        const float4 cosines = load<float4>(angles), sines = load<float4>(angles + half);
        const float4 first = pair[0] * cosines - pair[1] * sines;
        pair[1] = pair[1] * cosines + pair[0] * sines, pair[0] = first;
    });

    const bool finite = x.magnitude() + beside.magnitude() < 0x1p127f;
    if (!exists) return;
    if (is_query) {
        float factor = factors.queries;
        if (factors.growth_period) {
            factor *= 1 + factors.growth_rate * logf(float(1 + position / factors.growth_period));
        }
        x.store_to(to.queries, row * to.heads + head, to.parts, factor);
        beside.each([&](float4(&pair)[2], int column) {
            float* gates = to.gates + (row * to.heads + head) * to.head_width + column;
            store(gates, sigmoid(pair[0])), store(gates + half, sigmoid(pair[1]));
        });
        return;
    }
    // A mask can replace a logit, but a weight of zero does not cancel a NaN among the values. So a
    // key stands in for its value: the rows that attend to it get NaN, and no others.
    if (!finite) x.fill(NAN), beside.fill(0);
    x.store_to(to.keys, slot * to.kv_heads + own_head, to.parts, factors.keys);
    beside.store_to(to.values, slot * to.kv_heads + own_head, to.parts, factors.values);
}

#define ROTATE(SIZE)                                                                               \
    extern "C" __global__ void __launch_bounds__(THREADS)                                          \
        rotate_##SIZE(Product qkv, int new_keys, const uint32_t* positions, const uint32_t* slots, \
                      const float* rope_table, Norms norms, Factors factors, Heads to) {           \
        rotate_heads<SIZE>(qkv, new_keys, positions, slots, rope_table, norms, factors, to);       \
    }

ROTATE(32)
ROTATE(64)
ROTATE(128)
ROTATE(256)
ROTATE(512)

#undef ROTATE

}  // namespace rotation
