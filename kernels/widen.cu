// Widens stored rows to f32, or to f16 that is divided by scales which are already chosen.
// One thread: one unit. blockIdx.x is the band, whose units are counted row after row.
#include "operand.cuh"
#include "stored.cuh"

namespace widening {

__device__ __forceinline__ uint4 from_neighbour(uint4 a) {
    return make_uint4(__shfl_xor_sync(ALL_LANES, a.x, 1), __shfl_xor_sync(ALL_LANES, a.y, 1),
                      __shfl_xor_sync(ALL_LANES, a.z, 1), __shfl_xor_sync(ALL_LANES, a.w, 1));
}

// Stores a sector of 32 bytes for each lane, whose odd neighbour's sector is `distance` bytes after
// its even one's. The two trade halves, so that each instruction writes whole sectors.
__device__ __forceinline__ void store_sector(uint8_t* to, int distance, bool is_inside, uint4 first,
                                             uint4 second) {
    const bool is_odd = threadIdx.x % 2;
    const uint4 traded = from_neighbour(is_odd ? first : second);
    if (!is_inside) return;
    uint8_t* half = is_odd ? to - distance + 16 : to;
    store(half, is_odd ? traded : first);
    store(half + distance, is_odd ? second : traded);
}

__device__ __forceinline__ uint4 as_f16(float4 a, float4 b) {
    const uint2 first = narrow<Element::F16>(a), second = narrow<Element::F16>(b);
    return make_uint4(first.x, first.y, second.x, second.y);
}

__device__ __forceinline__ uint4 as_f32(float4 a) {
    return make_uint4(__float_as_uint(a.x), __float_as_uint(a.y), __float_as_uint(a.z),
                      __float_as_uint(a.w));
}

extern "C" __global__ void __launch_bounds__(256) widen_bands(const Band* bands, Operand to) {
    const Band band = bands[blockIdx.x];
    const uint32_t units = to.width / UNIT, index = blockIdx.y * blockDim.x + threadIdx.x;
    const uint32_t row = index / units;
    const bool is_inside = row < BAND;
    float4 quads[UNIT_QUADS] = {};
    if (is_inside) {
        load_unit(band, row, index % units, inverse_row_scale(to, blockIdx.x * BAND + row), quads);
    }
    const size_t at = (size_t{blockIdx.x} * BAND * units + index) * UNIT;
    uint8_t* bytes = static_cast<uint8_t*>(to.values);
    if (to.element == Element::F16) {
        store_sector(bytes + 2 * at, 32, is_inside, as_f16(quads[0], quads[1]),
                     as_f16(quads[2], quads[3]));
    } else {
        store_sector(bytes + 4 * at, 64, is_inside, as_f32(quads[0]), as_f32(quads[1]));
        store_sector(bytes + 4 * at + 32, 64, is_inside, as_f32(quads[2]), as_f32(quads[3]));
    }
}

}  // namespace widening
