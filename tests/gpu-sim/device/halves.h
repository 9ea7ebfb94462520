// Conversions between f32 and the two 16-bit formats, rounding to nearest with ties to even.
#pragma once

#include <stdint.h>

namespace sim {

inline uint32_t bits_of(float value) { return __builtin_bit_cast(uint32_t, value); }
inline float float_of(uint32_t bits) { return __builtin_bit_cast(float, bits); }

// What `cvt` makes of any NaN, in both formats.
constexpr uint16_t HALF_NAN = 0x7fff;

inline float from_bf16(uint16_t half) { return float_of(uint32_t{half} << 16); }

inline uint16_t to_bf16(float value) {
    if (value != value) return HALF_NAN;
    const uint32_t bits = bits_of(value);
    return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline float from_f16(uint16_t half) {
    const uint32_t sign = uint32_t{half & 0x8000u} << 16, magnitude = half & 0x7fff;
    if (magnitude < 0x0400) return float_of(sign | bits_of(magnitude * 0x1p-24f));
    const uint32_t rebias = magnitude >= 0x7c00 ? 255 - 31 : 127 - 15;
    return float_of(sign | ((magnitude << 13) + (rebias << 23)));
}

inline uint16_t to_f16(float value) {
    if (value != value) return HALF_NAN;
    const uint32_t sign = bits_of(value) >> 16 & 0x8000;
    const float magnitude = __builtin_fabsf(value);
    if (magnitude >= 65520.0f) return sign | 0x7c00;
    if (magnitude < 0x1p-14f) return sign | uint32_t(__builtin_rintf(magnitude * 0x1p24f));
    const uint32_t bits = bits_of(magnitude) - ((127 - 15) << 23);
    return sign | (bits + 0xfff + (bits >> 13 & 1)) >> 13;
}

}  // namespace sim
