// Attention in the manner of FlashAttention-2, with keys gathered through a path, and the log of
// each token's attention to itself. One block: one tile of the plan and one key head. One warp: 16
// (row, head) pairs, so the query heads of a group share each load of the keys.
//
// One part is f16, and then the context is f16 too, at the scale of the values. With two bf16
// parts, both products are high * high + high * low + low * high, which keeps 16 bits.
//
// Key tiles start at multiples of their size, so a row's order of summation is the same in any
// batch. Values load while the logits are computed, and the next keys while the values are used.
// Without VALUES only the diagonal is computed, for activations that come without a log-sum-exp.
//
// The context of a head of 512 does not fit in the registers, nor its queries in shared memory. So
// the grid's second axis cuts that context into slices, each block computes all the logits for its
// slice, and the queries come through the L1 cache.
#include "heads.cuh"
#include "operand.cuh"
#include "soft_cap.cuh"

namespace attending {

constexpr int WARPS = 4, THREADS = WARPS * WARP;
// The rows of an `mma`, which is also its depth.
constexpr int STEP = 16;
constexpr int PAIRS = WARPS * STEP;
// The number of 16-bit values in 16 bytes.
constexpr int PIECE = 8;
constexpr uint32_t NO_HEAD = ~0u;

// This mirrors AttentionTile in src/plan/attention.rs.
struct Tile {
    uint32_t row, position, path;
    Stretch pairs;
};

// src/backend/cuda/attend.rs sizes shared memory by these: QUERIES queries, KEYS keys, KEYS values.
template <int SIZE, int PARTS>
struct Shape {
    static constexpr Element ELEMENT = PARTS == 1 ? Element::F16 : Element::BF16;
    static constexpr int WIDTH = SIZE * PARTS;
    // One piece of padding puts the eight rows of an `ldmatrix` in different banks.
    static constexpr int PITCH = WIDTH + PIECE;
    static constexpr int KEYS = WIDTH <= 128 ? 64 : WIDTH <= 256 ? 32 : STEP;
    static constexpr bool IS_SLICED = SIZE > 256;
    static constexpr int SLICE = IS_SLICED ? 256 / PARTS : SIZE;
    static constexpr int QUERIES = IS_SLICED ? 0 : PAIRS;
};

// A warp starts to copy ROWS heads, of which lane i has the index of the i-th. NO_HEAD gives zeros.
template <class S, int ROWS>
__device__ __forceinline__ void gather(uint16_t* to, const uint16_t* heads, uint32_t indices) {
    // Eight lanes write at a time. Where a head is only four pieces they go down a column, because
    // two neighbouring heads would share banks.
    const unsigned lane = threadIdx.x % WARP;
    const unsigned piece = S::WIDTH == 4 * PIECE ? lane % 8 * 4 + lane / 8 : lane;
#pragma unroll
    for (int start = 0; start < ROWS * S::WIDTH; start += WARP * PIECE) {
        const unsigned at = start + piece * PIECE;
        const int row = at / S::WIDTH, column = at % S::WIDTH;
        const uint32_t index = __shfl_sync(ALL_LANES, indices, row);
        const bool valid = index != NO_HEAD;
        const uint16_t* from = heads + size_t{valid ? index : 0} * S::WIDTH + column;
        cp_async_16(to + row * S::PITCH + column, from, valid);
    }
}

// Two 16 x 8 tiles of sums += a b, where each part of b is the fragments of both tiles.
template <int PARTS>
__device__ __forceinline__ void multiply(float (&left)[4], float (&right)[4],
                                         const uint32_t (&a)[PARTS][4],
                                         const uint32_t (&b)[PARTS][4]) {
#pragma unroll
    for (int i = 0; i < PARTS; ++i) {
#pragma unroll
        for (int j = 0; i + j < PARTS; ++j) {
            if (PARTS == 1) {
                mma_f16(left, a[i], b[j][0], b[j][1]);
                mma_f16(right, a[i], b[j][2], b[j][3]);
            } else {
                mma_bf16(left, a[i], b[j][0], b[j][1]);
                mma_bf16(right, a[i], b[j][2], b[j][3]);
            }
        }
    }
}

// A warp's 16 pairs. In the terms of ptx.cuh a lane has rows g and g + 8, which are its `side` 0
// and 1, and entries [2 * side, 2 * side + 1] of each tile of 8 columns.
template <int SIZE, int PARTS>
struct Softmax {
    using S = Shape<SIZE, PARTS>;
    using Logits = float[S::KEYS / 8][4];

    float context[S::SLICE / 8][4] = {};
    // The maximum starts finite, so that a tile in which a row sees no key makes no NaN.
    float maximum[2] = {-0x1p127f, -0x1p127f};
    // These two are this lane's share: the four lanes of a row add theirs at the end.
    float total[2] = {}, own_logit[2] = {};

    // A sink is a first key, whose logit is given and whose value is zero.
    __device__ __forceinline__ void start_with(int side, float sink) {
        constexpr float LOG2_E = 1.44269504088896341f;
        maximum[side] = sink * LOG2_E;
        total[side] = threadIdx.x % 4 == 0;
    }

    // `load_queries(fragment, column)` gives the left factor for 16 columns of the stored queries.
    template <class LoadQueries>
    __device__ __forceinline__ static void score(Logits& logits, LoadQueries load_queries,
                                                 const uint16_t* keys) {
        const int lane = threadIdx.x % WARP;
        keys += (lane / 16 * 8 + lane % 8) * S::PITCH + lane / 8 % 2 * PIECE;
#pragma unroll(S::IS_SLICED ? 4 : SIZE / STEP)
        for (int column = 0; column < SIZE; column += STEP) {
            uint32_t a[PARTS][4], b[PARTS][4];
#pragma unroll
            for (int part = 0; part < PARTS; ++part) load_queries(a[part], part * SIZE + column);
#pragma unroll
            for (int key = 0; key < S::KEYS; key += STEP) {
#pragma unroll
                for (int part = 0; part < PARTS; ++part) {
                    ldmatrix_x4(b[part], keys + key * S::PITCH + part * SIZE + column);
                }
                multiply<PARTS>(logits[key / 8], logits[key / 8 + 1], a, b);
            }
        }
    }

    __device__ __forceinline__ static void limit(Logits& logits, float cap) {
#pragma unroll
        for (auto& tile : logits) {
#pragma unroll
            for (float& logit : tile) logit = soft_cap(logit, cap);
        }
    }

    // `own` is a row's position, counted from the first key of the tile.
    __device__ __forceinline__ void mask(Logits& logits, int side, int own, uint32_t window) {
        own -= threadIdx.x % 4 * 2;
#pragma unroll
        for (int i = 0; i < S::KEYS / 4; ++i) {
            float& logit = logits[i / 2][2 * side + i % 2];
            // A later key wraps around to a distance beyond any window.
            const uint32_t distance = own - (i / 2 * 8 + i % 2);
            if (distance == 0) own_logit[side] = logit;
            if (distance >= window) logit = -INFINITY;
        }
    }

    // Turns a row's logits into weights, and rescales what came before to the new maximum.
    __device__ __forceinline__ void weigh(Logits& logits, int side) {
        float largest = maximum[side];
#pragma unroll
        for (auto& tile : logits) largest = max(largest, max(tile[2 * side], tile[2 * side + 1]));
        largest = warp_reduce<4>(largest, Max());
        const float decay = exp2_approx(maximum[side] - largest);
        maximum[side] = largest;
        total[side] *= decay;
#pragma unroll
        for (int entry = 2 * side; entry < 2 * side + 2; ++entry) {
#pragma unroll
            for (auto& tile : logits) {
                tile[entry] = exp2_approx(tile[entry] - largest);
                total[side] += tile[entry];
            }
#pragma unroll
            for (auto& tile : context) tile[entry] *= decay;
        }
    }

    __device__ __forceinline__ void accumulate(const Logits& weights, const uint16_t* values) {
        const int lane = threadIdx.x % WARP;
        values += lane % 16 * S::PITCH + lane / 16 * PIECE;
#pragma unroll
        for (int key = 0; key < S::KEYS; key += STEP) {
            // Two tiles of sums are laid out like the left factor of the next product.
            uint32_t a[PARTS][4], b[PARTS][4];
#pragma unroll
            for (int i = 0; i < 2; ++i) {
                const float(&tile)[4] = weights[key / 8 + i];
                const float4 quad = make_float4(tile[0], tile[1], tile[2], tile[3]);
#pragma unroll
                for (int part = 0; part < PARTS; ++part) {
                    const uint2 bits =
                        part == 0 ? narrow<S::ELEMENT>(quad) : low_part<S::ELEMENT>(quad);
                    a[part][2 * i] = bits.x, a[part][2 * i + 1] = bits.y;
                }
            }
#pragma unroll
            for (int column = 0; column < S::SLICE; column += STEP) {
#pragma unroll
                for (int part = 0; part < PARTS; ++part) {
                    ldmatrix_x4_trans(b[part], values + key * S::PITCH + part * SIZE + column);
                }
                multiply<PARTS>(context[column / 8], context[column / 8 + 1], a, b);
            }
        }
    }

    // This lane's quad among 16 columns of the context, and `quad_offset` where it lies. Neighbours
    // trade halves, so that the four lanes of a row write a whole sector.
    __device__ __forceinline__ float4 context_quad(int side, int column) const {
        const float *left = context[column / 8] + 2 * side, *right = left + 4;
        const bool odd = threadIdx.x % 2;
        const float x = __shfl_xor_sync(ALL_LANES, odd ? left[0] : right[0], 1);
        const float y = __shfl_xor_sync(ALL_LANES, odd ? left[1] : right[1], 1);
        return odd ? make_float4(x, y, right[0], right[1]) : make_float4(left[0], left[1], x, y);
    }

    __device__ __forceinline__ static int quad_offset() {
        return threadIdx.x % 2 * 8 + threadIdx.x / 2 % 2 * QUAD;
    }
};

// `cap` is in base 2 as the logits are, or 0 if there is none. `sinks` may be null.
template <int SIZE, int PARTS, bool VALUES>
__device__ __forceinline__ void attend_tile(const Tile* tiles, const uint32_t* paths,
                                            const Heads& from, int window, uint32_t causal,
                                            float cap, const float* sinks, const Operand& context,
                                            float* log_diagonal) {
    using S = Shape<SIZE, PARTS>;
    constexpr int WARP_KEYS = S::KEYS / WARPS;
    // The shuffle tells the compiler that a branch on `warp` does not diverge.
    const int warp = __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0), lane = threadIdx.x % WARP;
    uint16_t* queries = dynamic_shared<uint16_t>() + warp * STEP * S::PITCH;
    uint16_t* keys = dynamic_shared<uint16_t>() + S::QUERIES * S::PITCH;
    uint16_t* values = keys + S::KEYS * S::PITCH;

    const int slice = S::IS_SLICED ? blockIdx.y * S::SLICE : 0;

    // The groups of a tile are neighbours in the grid, so the plan's longest tiles start first.
    const Tile tile = tiles[blockIdx.x / from.groups];
    const uint32_t group = from.heads / from.groups, first_head = blockIdx.x % from.groups * group;
    const uint32_t kv_head = first_head / (from.heads / from.kv_heads);
    const uint32_t last_pair = tile.pairs.start + tile.pairs.len - 1;
    const uint32_t warp_pair = tile.pairs.start + warp * STEP;
    // Rows past the tile's last pair repeat it, and are not stored.
    const auto offset_of = [&](uint32_t pair) { return min(pair, last_pair) / group; };
    // Where `causal` is 0, every row attends from its sequence's last position.
    const auto position_of = [&](uint32_t pair) {
        return int(tile.position + causal * offset_of(pair));
    };
    const auto row_of = [&](uint32_t pair) { return tile.row + offset_of(pair) - from.first_row; };
    const auto head_of = [&](uint32_t pair) { return first_head + min(pair, last_pair) % group; };

    const int last_key = position_of(last_pair);
    const int first_key = max(position_of(tile.pairs.start) + 1 - window, 0) / S::KEYS * S::KEYS;
    const auto look_up = [&](int start) {
        const int position = start + warp * WARP_KEYS + lane;
        const bool wanted = lane < WARP_KEYS && position <= last_key;
        return wanted ? paths[tile.path + position] * from.kv_heads + kv_head : NO_HEAD;
    };
    const auto fetch = [&](uint16_t* to, const uint16_t* heads, uint32_t indices) {
        gather<S, WARP_KEYS>(to + warp * WARP_KEYS * S::PITCH, heads, indices);
        cp_async_commit();
    };

    // A warp without pairs only helps to load. Most tiles of short requests have one tile of keys,
    // so its values do not wait for it.
    const bool has_pairs = warp_pair <= last_pair;
    uint32_t indices = look_up(first_key);
    if (has_pairs && !S::IS_SLICED) {
        const uint32_t pair = warp_pair + lane;
        gather<S, STEP>(queries, from.queries, row_of(pair) * from.heads + head_of(pair));
    }
    fetch(keys, from.keys, indices);
    if (VALUES) fetch(values, from.values, indices);

    const int earliest = position_of(warp_pair), latest = position_of(warp_pair + STEP - 1);
    const uint32_t pairs[2] = {warp_pair + lane / 4, warp_pair + lane / 4 + 8};
    const int positions[2] = {position_of(pairs[0]), position_of(pairs[1])};
    const auto load_queries = [&](uint32_t (&fragment)[4], int column) {
        if constexpr (S::IS_SLICED) {
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                const size_t head = row_of(pairs[i % 2]) * from.heads + head_of(pairs[i % 2]);
                const int entry = column + i / 2 * PIECE + lane % 4 * 2;
                fragment[i] = load<uint32_t>(from.queries + head * S::WIDTH + entry);
            }
        } else {
            ldmatrix_x4(fragment, queries + lane % 16 * S::PITCH + lane / 16 * PIECE + column);
        }
    };
    Softmax<SIZE, PARTS> softmax;
    if (sinks) {
        softmax.start_with(0, sinks[head_of(pairs[0])]);
        softmax.start_with(1, sinks[head_of(pairs[1])]);
    }
    for (int start = first_key; start <= last_key; start += S::KEYS) {
        const int end = start + S::KEYS;
        const bool attends = has_pairs && start <= latest && earliest - (end - 1) < window;
        const uint32_t next_indices = look_up(end);
        float logits[S::KEYS / 8][4] = {};

        cp_async_wait<0>();
        __syncthreads();
        if (VALUES && start != first_key) fetch(values, from.values, indices);
        if (attends) softmax.score(logits, load_queries, keys);

        cp_async_wait<0>();
        __syncthreads();
        indices = next_indices;
        if (end <= last_key) fetch(keys, from.keys, indices);
        if (!attends) continue;
        if (cap != 0) softmax.limit(logits, cap);
        if (end > earliest || latest - start >= window) {
            softmax.mask(logits, 0, positions[0] - start, window);
            softmax.mask(logits, 1, positions[1] - start, window);
        }
        softmax.weigh(logits, 0);
        softmax.weigh(logits, 1);
        if (VALUES) softmax.accumulate(logits, values + slice);
    }
    if (!has_pairs) return;

#pragma unroll
    for (int side = 0; side < 2; ++side) {
        const size_t row = row_of(pairs[side]);
        const int head = head_of(pairs[side]);
        const bool stored = pairs[side] <= last_pair;
        const float total = warp_reduce<4>(softmax.total[side], Sum()), share = 1 / total;
        const float own_logit = warp_reduce<4>(softmax.own_logit[side], Sum());
        if (log_diagonal && stored && slice == 0 && lane % 4 == 0) {
            constexpr float LN_2 = 0.693147180559945309f;
            log_diagonal[(from.first_row + row) * from.heads + head] =
                (own_logit - softmax.maximum[side]) * LN_2 - logf(total);
        }
        if (!VALUES) continue;
        const int start = head * from.head_width + slice + softmax.quad_offset();
#pragma unroll
        for (int column = 0; column < S::SLICE; column += STEP) {
            float4 quad = softmax.context_quad(side, column) * share;
            if (!stored || slice + column >= from.head_width) continue;
            if (from.gates) {
                quad = quad * load<float4>(from.gates + row * context.width + start + column);
            }
            if (PARTS == 1) {
                uint16_t* values = static_cast<uint16_t*>(context.values) + row * context.width;
                store(values + start + column, narrow<Element::F16>(quad));
            } else {
                store_operand(context, row, start + column, quad);
            }
        }
    }
}

// BLOCKS is the number of thread blocks that the registers of a multiprocessor must hold.
#define ATTEND(SIZE, PARTS, BLOCKS)                                                               \
    extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)                                 \
        attend_##SIZE##x##PARTS(const Tile* tiles, const uint32_t* paths, Heads from, int window, \
                                uint32_t causal, float cap, const float* sinks, Operand context,  \
                                float* log_diagonal) {                                            \
        attend_tile<SIZE, PARTS, true>(tiles, paths, from, window, causal, cap, sinks, context,   \
                                       log_diagonal);                                             \
    }

ATTEND(32, 1, 4)
ATTEND(32, 2, 3)
ATTEND(64, 1, 3)
ATTEND(64, 2, 3)
ATTEND(128, 1, 3)
ATTEND(128, 2, 2)
ATTEND(256, 1, 2)
ATTEND(256, 2, 2)
ATTEND(512, 1, 2)
ATTEND(512, 2, 2)

#define DIAGONAL(SIZE)                                                                           \
    extern "C" __global__ void __launch_bounds__(THREADS)                                        \
        attend_diagonal_##SIZE(const Tile* tiles, const uint32_t* paths, Heads from, int window, \
                               float* log_diagonal) {                                            \
        attend_tile<SIZE, 2, false>(tiles, paths, from, window, 1, 0, nullptr, Operand{},        \
                                    log_diagonal);                                               \
    }

DIAGONAL(32)
DIAGONAL(64)
DIAGONAL(128)
DIAGONAL(256)

#undef ATTEND
#undef DIAGONAL

}  // namespace attending
