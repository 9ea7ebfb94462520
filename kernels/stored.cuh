// Reads a matrix whose rows keep the formats that they came in. src/backend/packed.rs describes a
// row's bytes. A thread takes a *unit* of 16 columns at a time, whose weights share one scale.
//
// The 16 rows of a band have one format, so the branches here do not diverge in a warp that stays
// within a band.
#pragma once

#include "quad.cuh"

constexpr int BAND = 16;
constexpr int UNIT = 16;
constexpr int UNIT_QUADS = UNIT / QUAD;

// This mirrors Levels in src/backend/cuda/stored.rs.
enum class Levels : uint32_t { PLAIN, INTEGERS, TABLE, E4M3 };

// This mirrors Band in src/backend/cuda/stored.rs.
struct __align__(16) Band {
    // The first row, and the bytes from one row to the next.
    const uint8_t* bytes;
    uint32_t pitch;
    Levels levels;
    // The type of plain values, or of the scales and minimums.
    Element element;
    uint32_t bits;
    // The code whose level is zero. A table's levels are stored as 8-bit codes.
    float middle;
    // 2^31 divided by the units in a group, rounded up.
    uint32_t group_reciprocal;
    // Where a row's parts start, in bytes. The factors that it lacks are at 0.
    uint32_t two_bits, one_bit;
    uint32_t scales, scale_multiples, minimums, minimum_multiples, zeros;
    uint32_t padding;
    uint32_t table[4];
};

// A quantised unit as it was loaded. Nothing in here has been computed from a load, so a kernel can
// fetch several units before it waits for the first.
struct Codes {
    // Sixteen bytes, or the planes: four bits in x and y, two in z and one in w.
    uint4 planes;
    uint32_t scale, minimum;
    int scale_multiple, minimum_multiple;
    uint32_t zero;
};

namespace stored {

constexpr uint32_t SUPERBLOCK_UNITS = 256 / UNIT;

__device__ __forceinline__ uint32_t fetch_factor(const uint8_t* from, Element element,
                                                 uint32_t at) {
    if (element == Element::F32) return load<uint32_t>(from + 4 * at);
    return load<uint16_t>(from + 2 * at);
}

__device__ __forceinline__ float factor(uint32_t bits, Element element) {
    return element == Element::F32 ? __uint_as_float(bits) : unpack_f16(bits).x;
}

// The codes of a unit's quads, each as four bytes.
__device__ __forceinline__ void join_planes(uint32_t bits, uint4 planes,
                                            uint32_t (&codes)[UNIT_QUADS]) {
    codes[0] = planes.x, codes[1] = planes.y, codes[2] = planes.z, codes[3] = planes.w;
    if (bits == 8) return;
    codes[0] = planes.x & 0x0f0f0f0f, codes[1] = planes.x >> 4 & 0x0f0f0f0f;
    codes[2] = planes.y & 0x0f0f0f0f, codes[3] = planes.y >> 4 & 0x0f0f0f0f;
    if (bits & 2) {
#pragma unroll
        for (int i = 0; i < UNIT_QUADS; ++i) {
            codes[i] |= (planes.z >> 2 * i & 0x03030303) << (bits & 4);
        }
    }
    if (bits & 1) {
        const uint32_t word = planes.w | planes.w << 12;
#pragma unroll
        for (int i = 0; i < UNIT_QUADS; ++i) codes[i] |= (word >> i & 0x01010101) << (bits - 1);
    }
}

// Replaces four codes of four bits by their entries in a table of 16 bytes.
__device__ __forceinline__ uint32_t look_up(const uint32_t (&table)[4], uint32_t codes) {
    const uint32_t nibbles = __byte_perm(codes | codes >> 4, 0, 0x4420);
    const uint32_t low = __byte_perm(table[0], table[1], nibbles & 0x7777);
    const uint32_t high = __byte_perm(table[2], table[3], nibbles & 0x7777);
    return __byte_perm(low, high, 0x3210 | (nibbles & 0x8888) >> 1);
}

// Each of four bytes plus 2^23. That takes no conversion, which is a slow instruction.
__device__ __forceinline__ float4 raised(uint32_t bytes) {
    const auto one = [=](int i) {
        return __uint_as_float(__byte_perm(bytes, 0x4b000000, 0x7540 + i));
    };
    return make_float4(one(0), one(1), one(2), one(3));
}

// Four 8-bit floats. Their bits, moved to an f16's places, are the same numbers 2^8 times too
// small.
__device__ __forceinline__ float4 small_floats(uint32_t bytes) {
    const auto moved = [](uint32_t pair) { return (pair & 0x80008000) | (pair >> 1 & 0x3f803f80); };
    const uint32_t first = __byte_perm(bytes, 0, 0x1404), second = __byte_perm(bytes, 0, 0x3424);
    return widen<Element::F16>(make_uint2(moved(first), moved(second)));
}

}  // namespace stored

// Starts the loads of a unit of a quantised band. `row` counts from the band's first.
__device__ __forceinline__ Codes fetch_codes(const Band& band, uint32_t row, uint32_t unit) {
    const uint8_t* bytes = band.bytes + row * band.pitch;
    Codes codes = {make_uint4(0, 0, 0, 0), 0, 0, 1, 1, 0};
    if (band.bits == 8) codes.planes = load<uint4>(bytes + 16 * unit);
    if (band.bits & 4) {
        const uint2 nibbles = load<uint2>(bytes + 8 * unit);
        codes.planes.x = nibbles.x, codes.planes.y = nibbles.y;
    }
    if (band.bits & 2) codes.planes.z = load<uint32_t>(bytes + band.two_bits + 4 * unit);
    if (band.bits & 1) codes.planes.w = load<uint16_t>(bytes + band.one_bit + 2 * unit);

    const uint32_t group = uint64_t{unit} * band.group_reciprocal >> 31;
    const uint32_t outer = band.scale_multiples ? unit / stored::SUPERBLOCK_UNITS : group;
    codes.scale = stored::fetch_factor(bytes + band.scales, band.element, outer);
    if (band.minimums) {
        codes.minimum = stored::fetch_factor(bytes + band.minimums, band.element, outer);
    }
    if (band.scale_multiples) {
        codes.scale_multiple = load<int8_t>(bytes + band.scale_multiples + group);
    }
    if (band.minimum_multiples) {
        codes.minimum_multiple = load<int8_t>(bytes + band.minimum_multiples + group);
    }
    if (band.zeros) codes.zero = load<uint8_t>(bytes + band.zeros + group);
    return codes;
}

// The unit's weights, times `gain`. A power of two for that costs nothing and rounds nothing.
__device__ __forceinline__ void widen_codes(const Band& band, const Codes& codes, float gain,
                                            float4 (&quads)[UNIT_QUADS]) {
    const float scale = stored::factor(codes.scale, band.element) * codes.scale_multiple * gain;
    const float4 minimum =
        splat(stored::factor(codes.minimum, band.element) * codes.minimum_multiple * gain);
    const float zero = band.middle + codes.zero;
    uint32_t bytes[UNIT_QUADS];
    stored::join_planes(band.bits, codes.planes, bytes);
    if (band.levels == Levels::E4M3) {
#pragma unroll
        for (int i = 0; i < UNIT_QUADS; ++i) {
            quads[i] = (stored::small_floats(bytes[i]) * 256 - splat(zero)) * scale - minimum;
        }
        return;
    }
    if (band.levels == Levels::TABLE) {
#pragma unroll
        for (int i = 0; i < UNIT_QUADS; ++i) bytes[i] = stored::look_up(band.table, bytes[i]);
    }
#pragma unroll
    for (int i = 0; i < UNIT_QUADS; ++i) {
        quads[i] = (stored::raised(bytes[i]) - splat(0x1p23f + zero)) * scale - minimum;
    }
}

// The weights of a unit of a plain band, times `gain`.
__device__ __forceinline__ void load_plain_unit(const Band& band, uint32_t row, uint32_t unit,
                                                float gain, float4 (&quads)[UNIT_QUADS]) {
    const uint8_t* bytes = band.bytes + row * band.pitch;
    if (band.element == Element::F32) {
#pragma unroll
        for (int i = 0; i < UNIT_QUADS; ++i) quads[i] = load<float4>(bytes + 64 * unit + 16 * i);
    } else {
        const uint4 first = load<uint4>(bytes + 32 * unit);
        const uint4 second = load<uint4>(bytes + 32 * unit + 16);
        const uint2 halves[] = {make_uint2(first.x, first.y), make_uint2(first.z, first.w),
                                make_uint2(second.x, second.y), make_uint2(second.z, second.w)};
#pragma unroll
        for (int i = 0; i < UNIT_QUADS; ++i) {
            quads[i] = band.element == Element::F16 ? widen<Element::F16>(halves[i])
                                                    : widen<Element::BF16>(halves[i]);
        }
    }
#pragma unroll
    for (int i = 0; i < UNIT_QUADS; ++i) quads[i] = quads[i] * gain;
}

// The weights of a unit of any band, times `gain`. `row` counts from the band's first.
__device__ __forceinline__ void load_unit(const Band& band, uint32_t row, uint32_t unit, float gain,
                                          float4 (&quads)[UNIT_QUADS]) {
    if (band.levels == Levels::PLAIN) {
        load_plain_unit(band, row, unit, gain, quads);
    } else {
        widen_codes(band, fetch_codes(band, row, unit), gain, quads);
    }
}
