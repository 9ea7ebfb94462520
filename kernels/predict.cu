// Answers a query about one row of logits: a given token, the n-th most likely one, or a sample,
// with its log-probability and the row's entropy. One block: one query.
//
// Everything is a reduction over the row, which stays in L2. Nothing is sorted: a sample is the
// largest logit after Gumbel noise, and top-p's threshold is found bit by bit.
#include "operand.cuh"

namespace prediction {

constexpr int THREADS = 512;

// As in src/plan/reading.rs and src/backend/probing.rs.
enum class Kind : uint32_t { GIVEN, RANKED, SAMPLED };

struct Query {
    uint64_t value;
    uint32_t row;
    Kind kind;
    float temperature, top_p;
    uint32_t index, padding;
};

struct Prediction {
    uint32_t token;
    float log_prob, entropy;
};

// Bits that order as the floats do.
__device__ __forceinline__ uint32_t ordered(float x) {
    const uint32_t bits = __float_as_uint(x + 0.0f);
    return bits >> 31 ? ~bits : bits | 0x80000000u;
}

// Orders by score, and then puts the lower token first.
__device__ __forceinline__ uint64_t key(float score, uint32_t token) {
    return uint64_t{ordered(score)} << 32 | ~token;
}

__device__ __forceinline__ float gumbel(uint64_t seed, uint32_t token) {
    return -logf(-logf((float(uint32_t(split_mix(seed, token) >> 41)) + 0.5f) * 0x1p-23f));
}

struct Row {
    const Product& logits;
    size_t row;
    uint32_t vocabulary;

    // Combines `term(logit, token)` over the vocabulary. The whole block calls it.
    template <class T, class Combine, class Term>
    __device__ __forceinline__ T reduce(T value, Combine combine, Term term) const {
        for (uint32_t token = first_column(); token < vocabulary; token += QUAD * THREADS) {
            const float4 quad = load_product(logits, row, token);
            value = combine(value, term(quad.x, token));
            if (token + 1 < vocabulary) value = combine(value, term(quad.y, token + 1));
            if (token + 2 < vocabulary) value = combine(value, term(quad.z, token + 2));
            if (token + 3 < vocabulary) value = combine(value, term(quad.w, token + 3));
        }
        value = block_reduce(value, combine, dynamic_shared<T>());
        __syncthreads();
        return value;
    }

    __device__ __forceinline__ float logit(uint32_t token) const {
        const float4 quad = load_product(logits, row, token / QUAD * QUAD);
        return token & 2 ? (token & 1 ? quad.w : quad.z) : (token & 1 ? quad.y : quad.x);
    }

    // The largest key under `bound`.
    __device__ __forceinline__ uint64_t next_key(uint64_t bound) const {
        return reduce(uint64_t{0}, Max(), [=](float x, uint32_t token) {
            return key(x, token) < bound ? key(x, token) : 0;
        });
    }

    __device__ __forceinline__ uint64_t sample(const Query& query, float largest) const {
        const auto scaled = [=](float x) { return (x - largest) / query.temperature; };
        const auto mass_from = [=](const Row& row, uint32_t least) {
            return row.reduce(0.0f, Sum(), [=](float x, uint32_t) {
                return ordered(x) >= least ? expf(scaled(x)) : 0;
            });
        };
        uint32_t least = 0;
        if (query.top_p < 1) {
            // Not zero, even for the least top-p, so that some token is always left.
            const float wanted = max(query.top_p * mass_from(*this, 0), 0.5f);
#pragma unroll 1
            for (uint32_t bit = 1u << 31; bit; bit >>= 1) {
                if (mass_from(*this, least | bit) >= wanted) least |= bit;
            }
        }
        return reduce(uint64_t{0}, Max(), [=](float x, uint32_t token) {
            return ordered(x) >= least ? key(scaled(x) + gumbel(query.value, token), token) : 0;
        });
    }
};

// `logits` starts at `first_row` of the head's rows. Shared memory holds 8 bytes for each warp.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
    predict(const Query* queries, Product logits, uint32_t first_row, uint32_t vocabulary,
            Prediction* predictions) {
    const Query query = queries[blockIdx.x];
    const Row row = {logits, query.row - first_row, vocabulary};
    uint64_t chosen = row.next_key(~uint64_t{0});
    // If every logit is a NaN, no key may have been under the bound.
    const float largest = row.logit(min(~uint32_t(chosen), vocabulary - 1));
    const float total = row.reduce(0.0f, Sum(), [=](float x, uint32_t) { return expf(x - largest); });
    const float moment = row.reduce(0.0f, Sum(), [=](float x, uint32_t) {
        return (x - largest) * expf(x - largest);
    });
    const float entropy = logf(total) - moment / total;
    if (!isfinite(entropy)) {
        if (threadIdx.x == 0) predictions[query.index] = {0, NAN, NAN};
        return;
    }

    if (query.kind == Kind::SAMPLED) chosen = row.sample(query, largest);
    for (uint64_t rank = 0; query.kind == Kind::RANKED && rank < query.value; ++rank) {
        chosen = row.next_key(chosen);
    }
    if (threadIdx.x > 0) return;
    const uint32_t token = query.kind == Kind::GIVEN ? uint32_t(query.value) : ~uint32_t(chosen);
    predictions[query.index] = {token, row.logit(token) - largest - logf(total), entropy};
}

}  // namespace prediction
