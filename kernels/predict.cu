// Answers a query about one row of logits: a given token, the n-th most likely one, or a sample,
// with its log-probability and the row's entropy. One block: one query.
//
// One pass over the row gives the most likely token, the softmax's sum and the entropy. A sample
// takes a second pass, and top-p usually one more; the row stays in L2 for those. Nothing is sorted.
#include "operand.cuh"
#include "prediction.cuh"
#include "soft_cap.cuh"

namespace prediction {

constexpr int THREADS = 512;
// The noise spans less than this, so a token that far below the most likely one cannot win.
constexpr float NOISE_SPAN = 20;
// The largest of no logits. It is finite, so that zero times it is no NaN.
constexpr float FAR_BELOW = -1e30f;

// These mirror their namesakes in src/plan/reading.rs and src/backend/probing.rs.
enum class Kind : uint32_t { GIVEN, RANKED, SAMPLED };

struct Query {
    uint64_t value;
    uint32_t row;
    Kind kind;
    float temperature, top_p;
    uint32_t index, padding;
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

__device__ __forceinline__ uint32_t token_of(uint64_t key) { return ~uint32_t(key); }

__device__ __forceinline__ float gumbel(uint64_t seed, uint32_t token) {
    return -logf(-logf((float(uint32_t(split_mix(seed, token) >> 41)) + 0.5f) * 0x1p-23f));
}

// Combines a value of every thread of the block, and leaves shared memory free for the next call.
template <class T, class Combine>
__device__ __forceinline__ T combined(T value, Combine combine) {
    value = block_reduce(value, combine, dynamic_shared<T>());
    __syncthreads();
    return value;
}

// The sums of e^(x - largest) and of (x - largest) e^(x - largest), kept up as the largest grows.
struct Softmax {
    float largest = FAR_BELOW, total = 0, moment = 0;

    __device__ __forceinline__ void raise_to(float level) {
        const float shift = largest - level, decay = expf(shift);
        moment = (moment + shift * total) * decay;
        total *= decay;
        largest = level;
    }

    __device__ __forceinline__ void add(float x) {
        if (x > largest) raise_to(x);
        const float weight = expf(x - largest);
        total += weight;
        moment += (x - largest) * weight;
    }
};

// The winner after Gumbel noise among some tokens, and their mass at the query's temperature.
struct Draw {
    uint32_t token;
    float mass;
};

// One row of logits. The whole block calls each function that makes a pass over it.
struct Row {
    const Product& logits;
    size_t row;
    uint32_t vocabulary;
    // The soft cap, or 0 if there is none.
    float cap;

    __device__ __forceinline__ float4 quad_at(uint32_t token) const {
        const float4 quad = load_product(logits, row, token);
        if (cap == 0) return quad;
        return make_float4(soft_cap(quad.x, cap), soft_cap(quad.y, cap), soft_cap(quad.z, cap),
                           soft_cap(quad.w, cap));
    }

    // One pass: calls `visit(logit, token)` for this thread's share of the vocabulary.
    template <class Visit>
    __device__ __forceinline__ void each(Visit visit) const {
        for (uint32_t token = first_column(); token < vocabulary; token += QUAD * THREADS) {
            const float4 quad = quad_at(token);
            visit(quad.x, token);
            if (token + 1 < vocabulary) visit(quad.y, token + 1);
            if (token + 2 < vocabulary) visit(quad.z, token + 2);
            if (token + 3 < vocabulary) visit(quad.w, token + 3);
        }
    }

    __device__ __forceinline__ float logit(uint32_t token) const {
        const float4 quad = quad_at(token / QUAD * QUAD);
        return token & 2 ? (token & 1 ? quad.w : quad.z) : (token & 1 ? quad.y : quad.x);
    }

    // The largest key under `bound`.
    __device__ __forceinline__ uint64_t next_key(uint64_t bound) const {
        uint64_t best = 0;
        each([&](float x, uint32_t token) {
            if (key(x, token) < bound) best = max(best, key(x, token));
        });
        return combined(best, Max());
    }

    // Draws among the tokens whose logits are above `floor`.
    __device__ __forceinline__ Draw draw(const Query& query, float largest, float floor) const {
        uint64_t best = 0;
        float mass = 0;
        each([&](float x, uint32_t token) {
            if (x <= floor) return;
            const float scaled = (x - largest) / query.temperature;
            mass += expf(scaled);
            if (scaled < -NOISE_SPAN) return;
            best = max(best, key(scaled + gumbel(query.value, token), token));
        });
        return {token_of(combined(best, Max())), combined(mass, Sum())};
    }

    // Top-p keeps a token if the more likely ones together fall short of p. So no threshold is
    // needed: one pass tests the winner, and finds the winner among the more likely tokens in case
    // it fails. The noise stays the same, so the first that passes is the winner of all that are
    // kept. Each passes with a probability of at least p, and about 1 + ln(1 / p) are tested.
    __device__ __forceinline__ uint32_t sample(const Query& query, float largest) const {
        Draw winner = draw(query, largest, -INFINITY);
        if (query.top_p >= 1) return winner.token;
        // The most likely token has a mass of 1, and passes even for the least top-p.
        const float wanted = max(query.top_p * winner.mass, 0.5f);
        while (true) {
            const Draw likelier = draw(query, largest, logit(winner.token));
            if (likelier.mass < wanted) return winner.token;
            winner = likelier;
        }
    }
};

// `logits` starts at `first_row` of the head's rows. Shared memory holds 8 bytes for each warp.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
    predict(const Query* queries, Product logits, uint32_t first_row, uint32_t vocabulary,
            float cap, Prediction* predictions) {
    const Query query = queries[blockIdx.x];
    const Row row = {logits, query.row - first_row, vocabulary, cap};
    uint64_t best = 0;
    Softmax own;
    row.each([&](float x, uint32_t token) {
        best = max(best, key(x, token));
        own.add(x);
    });
    const float largest = combined(own.largest, Max());
    own.raise_to(largest);
    const float total = combined(own.total, Sum());
    const float entropy = logf(total) - combined(own.moment, Sum()) / total;
    if (!isfinite(entropy)) {
        if (threadIdx.x == 0) predictions[query.index] = {0, NAN, NAN};
        return;
    }

    uint32_t token = uint32_t(query.value);
    if (query.kind == Kind::SAMPLED) token = row.sample(query, largest);
    if (query.kind == Kind::RANKED) {
        best = combined(best, Max());
        for (uint64_t rank = 0; rank < query.value; ++rank) best = row.next_key(best);
        token = token_of(best);
    }
    if (threadIdx.x > 0) return;
    predictions[query.index] = {token, row.logit(token) - largest - logf(total), entropy};
}

}  // namespace prediction
