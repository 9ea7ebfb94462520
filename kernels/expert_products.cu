// The grouped product: each choice's row times its expert's weights, on tensor cores, and perhaps
// the gated activation. Grid: pieces of the outputs x tiles of the sorted choices. One warp: two
// bands of weights, which for the gate are one turn of it and of the up projection.
//
// Weights go from their stored form straight to registers. A sum's terms may come in any order, so
// in each step lane t of a group of four takes all of unit t, on both sides of the product, and the
// step's i-th `mma` takes quad i of each unit.
//
// With many rows, a tile has 64. The warps have different outputs, and each loads 16 rows for all.
// With few, a tile has 16, and bytes bound the product. The warps then have the same outputs and
// take turns at the steps, which keeps four times as many loads in flight.
//
// One part is f16, with each row of weights divided by its scale. With two bf16 parts the product
// is high * high + high * low + low * high, which keeps 16 bits.
#include "choice.cuh"
#include "gate.cuh"
#include "operand.cuh"
#include "stored.cuh"

namespace grouping {

constexpr int WARPS = 4, THREADS = WARPS * WARP;
// The rows of an `mma`, which are a *slice* of a tile.
constexpr int SLICE = 16;
constexpr int STEP_UNITS = 4;
// A warp's bands, and its groups of 8 outputs.
constexpr int BANDS = 2, GROUPS = 2 * BANDS;

// This mirrors WeightsView in src/backend/cuda/experts/products.rs.
struct ExpertWeights {
    const Band* bands;
    // Each is null, or has an entry for each row of every expert.
    const float *scales, *bias;
    // The number of bands that one expert has, and of units in a row.
    uint32_t expert_bands, units;
};

// What the products read and write. Choice c reads row `c / choices_in_row` of the input and writes
// row c of the output. This mirrors RowsView in src/backend/cuda/experts/products.rs.
struct ExpertRows {
    const ExpertTile* tiles;
    const uint32_t* order;
    float* output;
    uint32_t choices_in_row, is_gated;
};

template <int PARTS>
using Unit = uint2[PARTS][UNIT_QUADS];

template <int PARTS>
__device__ __forceinline__ void narrow_unit(const float4 (&quads)[UNIT_QUADS], Unit<PARTS>& unit) {
#pragma unroll
    for (int i = 0; i < UNIT_QUADS; ++i) {
        unit[0][i] = narrow<PARTS == 1 ? Element::F16 : Element::BF16>(quads[i]);
        if (PARTS == 2) unit[PARTS - 1][i] = low_part<Element::BF16>(quads[i]);
    }
}

// A unit of the input, without its scale. For one part that is f16 already.
template <int PARTS>
__device__ __forceinline__ void load_input(const Operand& from, uint32_t row, uint32_t index,
                                           Unit<PARTS>& unit) {
    const size_t at = size_t{row} * from.width + index * UNIT;
    if (PARTS == 1) {
#pragma unroll
        for (int i = 0; i < UNIT_QUADS; i += 2) {
            const uint4 bits = load<uint4>(static_cast<uint16_t*>(from.values) + at + i * QUAD);
            unit[0][i] = make_uint2(bits.x, bits.y), unit[0][i + 1] = make_uint2(bits.z, bits.w);
        }
    } else {
        float4 quads[UNIT_QUADS];
#pragma unroll
        for (int i = 0; i < UNIT_QUADS; ++i) {
            quads[i] = load_quad(from.values, from.element, at + i * QUAD);
            if (!from.low) continue;
            quads[i] = quads[i] + load_quad(from.values, from.element, from.low + at + i * QUAD);
        }
        narrow_unit<PARTS>(quads, unit);
    }
}

// A slice's left factors for the `mma`s of one step. Past the last unit they are zero.
template <int PARTS>
__device__ __forceinline__ void load_slice(const Operand& from, const uint32_t (&rows)[2],
                                           uint32_t index, uint4 (&factors)[UNIT_QUADS][PARTS]) {
    Unit<PARTS> upper = {}, lower = {};
    if (index * UNIT < from.width) {
        load_input<PARTS>(from, rows[0], index, upper);
        load_input<PARTS>(from, rows[1], index, lower);
    }
#pragma unroll
    for (int i = 0; i < UNIT_QUADS; ++i) {
#pragma unroll
        for (int part = 0; part < PARTS; ++part) {
            const uint2 a = upper[part][i], b = lower[part][i];
            factors[i][part] = make_uint4(a.x, b.x, a.y, b.y);
        }
    }
}

// A unit of weights as it was loaded, so that a lane waits for all of a step's loads together.
// Plain 16-bit values fill the planes and `rest`. Those in f32 would take too many registers, and
// are loaded only when they are widened.
struct Fetched {
    Codes codes;
    uint4 rest;
};

__device__ __forceinline__ Fetched fetch_unit(const Band& band, uint32_t row, uint32_t unit) {
    Fetched fetched = {};
    if (band.levels != Levels::PLAIN) {
        fetched.codes = fetch_codes(band, row, unit);
    } else if (band.element != Element::F32) {
        const uint8_t* bytes = band.bytes + row * band.pitch + 2 * UNIT * unit;
        fetched.codes.planes = load<uint4>(bytes), fetched.rest = load<uint4>(bytes + UNIT);
    }
    return fetched;
}

template <Element E>
__device__ __forceinline__ void widen_halves(const Fetched& fetched, float gain,
                                             float4 (&quads)[UNIT_QUADS]) {
#pragma unroll
    for (int i = 0; i < UNIT_QUADS; ++i) {
        const uint4 bits = i < 2 ? fetched.codes.planes : fetched.rest;
        quads[i] = widen<E>(i % 2 ? make_uint2(bits.z, bits.w) : make_uint2(bits.x, bits.y)) * gain;
    }
}

// Does what `load_unit` does, for a unit that has been fetched.
__device__ __forceinline__ void widen_unit(const Band& band, uint32_t row, uint32_t unit,
                                           const Fetched& fetched, float gain,
                                           float4 (&quads)[UNIT_QUADS]) {
    if (band.levels != Levels::PLAIN) {
        widen_codes(band, fetched.codes, gain, quads);
    } else if (band.element == Element::BF16) {
        widen_halves<Element::BF16>(fetched, gain, quads);
    } else if (band.element == Element::F16) {
        widen_halves<Element::F16>(fetched, gain, quads);
    } else {
        load_unit(band, row, unit, gain, quads);
    }
}

// A warp's weights. A lane's rows are chosen so that its sums in a band's two groups are those of
// four neighbouring outputs.
template <int PARTS>
struct Weights {
    const Band* bands;
    float gains[GROUPS];
    Fetched fetched[GROUPS];
    Unit<PARTS> units[GROUPS];

    __device__ __forceinline__ static uint32_t row_of(int group) {
        const uint32_t g = threadIdx.x % WARP / 4;
        return g / 2 * QUAD + group % 2 * 2 + g % 2;
    }

    // It keeps the bands' descriptions in `shared`: they would take many registers, and from global
    // memory they would arrive behind the weights. A band past the expert's last repeats that one.
    __device__ __forceinline__ Weights(const ExpertWeights& all, uint32_t expert, uint32_t first,
                                       Band* shared)
        : bands(shared) {
        const auto index_of = [&](uint32_t band) {
            return size_t{expert} * all.expert_bands + min(first + band, all.expert_bands - 1);
        };
        const uint32_t lane = threadIdx.x % WARP;
        if (lane < BANDS) shared[lane] = all.bands[index_of(lane)];
        __syncwarp();
#pragma unroll
        for (int group = 0; group < GROUPS; ++group) {
            const size_t row = index_of(group / 2) * BAND + row_of(group);
            gains[group] = PARTS == 1 ? 1 / all.scales[row] : 1;
        }
    }

    __device__ __forceinline__ void fetch(uint32_t unit) {
#pragma unroll
        for (int group = 0; group < GROUPS; ++group) {
            fetched[group] = fetch_unit(bands[group / 2], row_of(group), unit);
        }
    }

    __device__ __forceinline__ void widen(uint32_t unit) {
#pragma unroll
        for (int group = 0; group < GROUPS; ++group) {
            float4 quads[UNIT_QUADS];
            widen_unit(bands[group / 2], row_of(group), unit, fetched[group], gains[group], quads);
            narrow_unit<PARTS>(quads, units[group]);
        }
    }

    // Adds a slice's products with quad i of the units.
    __device__ __forceinline__ void multiply(const uint4 (&factors)[PARTS], int i,
                                             float (&sums)[GROUPS][4]) const {
#pragma unroll
        for (int part = 0; part < PARTS; ++part) {
            const uint4 left = factors[part];
            const uint32_t a[] = {left.x, left.y, left.z, left.w};
#pragma unroll
            for (int own = 0; part + own < PARTS; ++own) {
#pragma unroll
                for (int group = 0; group < GROUPS; ++group) {
                    const uint2 b = units[group][own][i];
                    if (PARTS == 1) {
                        mma_f16(sums[group], a, b.x, b.y);
                    } else {
                        mma_bf16(sums[group], a, b.x, b.y);
                    }
                }
            }
        }
    }
};

// Gives the first warp the sums of all, which it adds in their order.
__device__ __forceinline__ void join_warps(float (&sums)[GROUPS][4], int warp, uint4* shares) {
#pragma unroll
    for (int group = 0; group < GROUPS; ++group) {
        const float(&own)[4] = sums[group];
        store(shares + (warp * GROUPS + group) * WARP, make_float4(own[0], own[1], own[2], own[3]));
    }
    __syncthreads();
    if (warp > 0) return;
#pragma unroll
    for (int at = GROUPS; at < WARPS * GROUPS; ++at) {
        const float4 share = load<float4>(shares + at * WARP);
        float(&own)[4] = sums[at % GROUPS];
        own[0] += share.x, own[1] += share.y, own[2] += share.z, own[3] += share.w;
    }
}

// Undoes the scales, adds the bias and stores a lane's outputs for one choice. In the terms of
// ptx.cuh, `side` is 0 for row g and 1 for row g + 8.
__device__ __forceinline__ void store_outputs(const float (&sums)[GROUPS][4], int side,
                                              uint32_t choice, uint32_t expert, uint32_t first_band,
                                              const Operand& input, const ExpertWeights& weights,
                                              const ExpertRows& rows, const Gating& gating) {
    const uint32_t width = weights.expert_bands * BAND, offset = threadIdx.x % 4 * QUAD;
    const float scale =
        input.scales ? input.scales[choice / rows.choices_in_row] : 1 / input.inverse_scale;
    float4 quads[BANDS];
#pragma unroll
    for (int band = 0; band < BANDS; ++band) {
        const uint32_t column = (first_band + band) * BAND + offset;
        if (column >= width) return;
        const float *left = sums[2 * band] + 2 * side, *right = sums[2 * band + 1] + 2 * side;
        const size_t at = size_t{expert} * width + column;
        quads[band] = make_float4(left[0], left[1], right[0], right[1]) * scale;
        if (weights.scales) quads[band] = quads[band] * load<float4>(weights.scales + at);
        if (weights.bias) quads[band] = quads[band] + load<float4>(weights.bias + at);
        if (!rows.is_gated) store(rows.output + size_t{choice} * width + column, quads[band]);
    }
    if (!rows.is_gated) return;
    const size_t at = (size_t{choice} * width + first_band * BAND) / 2 + offset;
    store(rows.output + at, gating.units(quads[0], quads[1]));
}

// Shared memory: each warp's bands. Then, with many rows, the left factors of two steps, so that
// one barrier serves a step; and with few, each warp's sums.
template <bool MANY, int PARTS>
__device__ __forceinline__ void multiply_tile(const Operand& input, const ExpertWeights& all,
                                              const ExpertRows& rows, const Gating& gating) {
    constexpr int SLICES = MANY ? WARPS : 1, SLICE_FACTORS = UNIT_QUADS * PARTS * WARP;
    const ExpertTile tile = rows.tiles[blockIdx.y];
    if (tile.len == 0) return;
    // The shuffle tells the compiler that a branch on `warp` does not diverge.
    const uint32_t warp = __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0), lane = threadIdx.x % WARP;
    const uint32_t first_band = (MANY ? blockIdx.x * WARPS + warp : blockIdx.x) * BANDS;
    const bool has_bands = first_band < all.expert_bands;

    // Rows past the tile's last repeat it, and are not stored.
    const auto place_of = [&](uint32_t slice, int side) {
        return slice * SLICE + side * 8 + lane / 4;
    };
    const auto row_of = [&](int side) {
        const uint32_t place = min(place_of(MANY ? warp : 0, side), tile.len - 1);
        return rows.order[tile.start + place] / rows.choices_in_row;
    };
    const uint32_t own_rows[] = {row_of(0), row_of(1)};
    Weights<PARTS> weights(all, tile.expert, first_band, dynamic_shared<Band>() + warp * BANDS);
    uint4* room = dynamic_shared<uint4>() + WARPS * BANDS * sizeof(Band) / sizeof(uint4) + lane;

    float sums[SLICES][GROUPS][4] = {};
    for (uint32_t step = MANY ? 0 : warp; step * STEP_UNITS < all.units; step += MANY ? 1 : WARPS) {
        const uint32_t unit = step * STEP_UNITS + lane % STEP_UNITS;
        uint4* staged = room + step % 2 * SLICES * SLICE_FACTORS;
        uint4 factors[UNIT_QUADS][PARTS];
        weights.fetch(min(unit, all.units - 1));
        if (!MANY || warp * SLICE < tile.len) {
            load_slice<PARTS>(input, own_rows, unit, factors);
#pragma unroll
            for (int at = 0; MANY && at < UNIT_QUADS * PARTS; ++at) {
                store(staged + warp * SLICE_FACTORS + at * WARP, factors[at / PARTS][at % PARTS]);
            }
        }
        weights.widen(min(unit, all.units - 1));
        if (MANY) __syncthreads();
#pragma unroll
        for (int slice = 0; slice < SLICES; ++slice) {
            if (MANY && (!has_bands || slice * SLICE >= int(tile.len))) continue;
#pragma unroll
            for (int i = 0; i < UNIT_QUADS; ++i) {
#pragma unroll
                for (int part = 0; MANY && part < PARTS; ++part) {
                    const int at = slice * SLICE_FACTORS + (i * PARTS + part) * WARP;
                    factors[i][part] = load<uint4>(staged + at);
                }
                weights.multiply(factors[i], i, sums[slice]);
            }
        }
    }

    if (!MANY) join_warps(sums[0], warp, room);
    if (!MANY && warp > 0) return;
#pragma unroll
    for (int at = 0; at < 2 * SLICES; ++at) {
        const uint32_t place = place_of(at / 2, at % 2);
        if (place >= tile.len) continue;
        store_outputs(sums[at / 2], at % 2, rows.order[tile.start + place], tile.expert, first_band,
                      input, all, rows, gating);
    }
}

// BLOCKS is the number of thread blocks that the registers of a multiprocessor must hold.
#define PRODUCT(NAME, MANY, PARTS, BLOCKS)                                           \
    extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)                    \
        NAME(Operand input, ExpertWeights weights, ExpertRows rows, Gating gating) { \
        multiply_tile<MANY, PARTS>(input, weights, rows, gating);                    \
    }

PRODUCT(experts_16x1, false, 1, 4)
PRODUCT(experts_16x2, false, 2, 2)
PRODUCT(experts_64x1, true, 1, 3)
PRODUCT(experts_64x2, true, 2, 2)

#undef PRODUCT

}  // namespace grouping
