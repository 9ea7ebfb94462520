// The product of a few rows with a stored matrix, straight from its codes. Memory bounds it, and
// each byte of the matrix is read once.
//
// One block: one band of 16 outputs. With g = lane / 4 and t = lane % 4, a lane has outputs g and
// g + 8, and every fourth unit from t on. The warps share the units out, and add up their sums at
// the end. Shared memory: sums[WARPS][rows][PITCH].
#include "operand.cuh"
#include "stored.cuh"

namespace stored_product {

constexpr int WARPS = 8;
// The units that a warp takes side by side, and how many such turns are in flight at once.
constexpr int LANE_UNITS = 4, TURNS = 2;
// The padding keeps a warp's stores in different banks.
constexpr int PITCH = BAND + 4;

// This mirrors Output in src/backend/cuda/stored_product.rs.
struct Output {
    // values[rows][16 * gridDim.x], which get alpha times the product.
    void* values;
    Element element;
    float alpha;
    uint32_t rows, accumulates;
};

using Weights = float4[2][UNIT_QUADS];

// Multiplies f16 rows on tensor cores, eight at a time. A sum may take its terms in any order, so
// a lane's quad stands for the four columns that `mma` expects of that lane.
struct HalfSums {
    static constexpr int TILES = 4, TILE_ROWS = 8;
    float sums[TILES][4] = {};

    __device__ __forceinline__ void add(const Weights& weights, const Operand& input, uint32_t rows,
                                        uint32_t unit, bool is_inside) {
        uint32_t a[UNIT_QUADS][4];
#pragma unroll
        for (int i = 0; i < UNIT_QUADS; ++i) {
            const uint2 upper = narrow<Element::F16>(weights[0][i]);
            const uint2 lower = narrow<Element::F16>(weights[1][i]);
            a[i][0] = upper.x, a[i][1] = lower.x, a[i][2] = upper.y, a[i][3] = lower.y;
        }
        const uint16_t* values = static_cast<const uint16_t*>(input.values) + unit * UNIT;
#pragma unroll
        for (uint32_t tile = 0; tile < TILES; ++tile) {
            if (tile * TILE_ROWS >= rows) break;
            const uint32_t row = tile * TILE_ROWS + threadIdx.x % WARP / LANE_UNITS;
            uint4 first = make_uint4(0, 0, 0, 0), second = first;
            if (is_inside && row < rows) {
                first = load<uint4>(values + row * input.width);
                second = load<uint4>(values + row * input.width + UNIT / 2);
            }
            mma_f16(sums[tile], a[0], first.x, first.y);
            mma_f16(sums[tile], a[1], first.z, first.w);
            mma_f16(sums[tile], a[2], second.x, second.y);
            mma_f16(sums[tile], a[3], second.z, second.w);
        }
    }

    __device__ __forceinline__ void share(float* to, uint32_t rows) const {
        const uint32_t g = threadIdx.x % WARP / LANE_UNITS, t = threadIdx.x % LANE_UNITS;
#pragma unroll
        for (uint32_t i = 0; i < TILES * 4; ++i) {
            const uint32_t row = i / 4 * TILE_ROWS + 2 * t + i % 2;
            if (row < rows) to[row * PITCH + g + i % 4 / 2 * 8] = sums[i / 4][i % 4];
        }
    }
};

// Multiplies f32 rows with fused multiply-adds.
struct FloatSums {
    static constexpr int ROWS = 8;
    float sums[ROWS][2] = {};

    __device__ __forceinline__ void add(const Weights& weights, const Operand& input, uint32_t rows,
                                        uint32_t unit, bool is_inside) {
        const float* values = static_cast<const float*>(input.values) + unit * UNIT;
#pragma unroll
        for (uint32_t row = 0; row < ROWS; ++row) {
            if (row >= rows || !is_inside) break;
#pragma unroll
            for (int i = 0; i < UNIT_QUADS; ++i) {
                const float4 x = load<float4>(values + row * input.width + i * QUAD);
#pragma unroll
                for (int half = 0; half < 2; ++half) {
                    const float4 w = weights[half][i];
                    float& sum = sums[row][half];
                    sum = fmaf(x.w, w.w, fmaf(x.z, w.z, fmaf(x.y, w.y, fmaf(x.x, w.x, sum))));
                }
            }
        }
    }

    __device__ __forceinline__ void share(float* to, uint32_t rows) const {
        const uint32_t g = threadIdx.x % WARP / LANE_UNITS, t = threadIdx.x % LANE_UNITS;
#pragma unroll
        for (uint32_t i = 0; i < ROWS * 2; ++i) {
            const float sum = warp_reduce<LANE_UNITS>(sums[i / 2][i % 2], Sum());
            if (i / 2 < rows && t == 0) to[i / 2 * PITCH + g + i % 2 * 8] = sum;
        }
    }
};

// Adds up the warps' sums. A thread has a quad of one row.
__device__ __forceinline__ void finish(const float* sums, const Output& output) {
    const uint32_t row = threadIdx.x / (BAND / QUAD), column = threadIdx.x % (BAND / QUAD) * QUAD;
    if (row >= output.rows) return;
    float4 total = splat(0);
#pragma unroll
    for (int warp = 0; warp < WARPS; ++warp) {
        total = total + load<float4>(sums + (warp * output.rows + row) * PITCH + column);
    }
    total = total * output.alpha;
    const size_t at = (size_t{row} * gridDim.x + blockIdx.x) * BAND + column;
    if (output.element == Element::F16) {
        store(static_cast<uint16_t*>(output.values) + at, narrow<Element::F16>(total));
        return;
    }
    float* to = static_cast<float*>(output.values) + at;
    if (output.accumulates) total = total + load<float4>(to);
    store(to, total);
}

// `widened` has only the scales that `widen_bands` would divide the weights by.
template <class Sums>
__device__ __forceinline__ void multiply(const Band* bands, const Operand& widened,
                                         const Operand& input, const Output& output) {
    const Band band = bands[blockIdx.x];
    const bool is_plain = band.levels == Levels::PLAIN;
    const uint32_t warp = threadIdx.x / WARP, g = threadIdx.x % WARP / LANE_UNITS;
    const uint32_t t = threadIdx.x % LANE_UNITS, units = input.width / UNIT;
    const float gains[] = {inverse_row_scale(widened, blockIdx.x * BAND + g),
                           inverse_row_scale(widened, blockIdx.x * BAND + g + 8)};
    Sums sums;
    for (uint32_t first = warp * TURNS * LANE_UNITS; first < units;
         first += WARPS * TURNS * LANE_UNITS) {
        // A lane that is past the end takes the last unit again, and multiplies it by nothing.
        const auto unit = [&](int turn) { return first + turn * LANE_UNITS + t; };
        const auto inside = [&](int turn) { return min(unit(turn), units - 1); };
        Codes codes[TURNS][2] = {};
#pragma unroll
        for (int i = 0; i < TURNS * 2; ++i) {
            if (!is_plain) codes[i / 2][i % 2] = fetch_codes(band, g + i % 2 * 8, inside(i / 2));
        }
#pragma unroll
        for (int turn = 0; turn < TURNS; ++turn) {
            Weights weights;
#pragma unroll
            for (int half = 0; half < 2; ++half) {
                if (is_plain) {
                    load_plain_unit(band, g + half * 8, inside(turn), gains[half], weights[half]);
                } else {
                    widen_codes(band, codes[turn][half], gains[half], weights[half]);
                }
            }
            sums.add(weights, input, output.rows, inside(turn), unit(turn) < units);
        }
    }
    sums.share(dynamic_shared<float>() + warp * output.rows * PITCH, output.rows);
    __syncthreads();
    finish(dynamic_shared<float>(), output);
}

extern "C" __global__ void __launch_bounds__(WARPS * WARP, 2)
    stored_product_f16(const Band* bands, Operand widened, Operand input, Output output) {
    multiply<HalfSums>(bands, widened, input, output);
}

extern "C" __global__ void __launch_bounds__(WARPS * WARP, 2)
    stored_product_f32(const Band* bands, Operand widened, Operand input, Output output) {
    multiply<FloatSums>(bands, widened, input, output);
}

}  // namespace stored_product
