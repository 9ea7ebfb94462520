// How large the entries of each row of a weight are, and its products with normalised rows: what
// src/backend/cuda/scaling.rs needs to choose scales for f16. It runs once, as the weight loads.
// One warp: one row.
#include "norm.cuh"

namespace measuring_rows {

constexpr int WARPS = 4;

// This mirrors Magnitude in src/backend/magnitude.rs.
struct Magnitude {
    float bound, typical;
};

// This mirrors RowSize in src/backend/cuda/measure_rows.rs.
struct RowSize {
    Magnitude entries, product;
};

// The geometric mean of the magnitudes that are not zero, which unlike any norm is not led by a few
// outliers. A float's bits are linear in its logarithm to within 6 %, so their mean will do.
struct GeometricMean {
    uint64_t bits = 0;
    uint32_t count = 0;

    __device__ __forceinline__ void add(float value) {
        bits += __float_as_uint(fabsf(value));
        count += value != 0;
    }

    __device__ __forceinline__ float of_warp() const {
        const uint32_t all = warp_reduce(count, Sum());
        return __uint_as_float(uint32_t(double(warp_reduce(bits, Sum())) / max(all, 1u)));
    }
};

// Without a norm, the products' magnitudes are zero.
extern "C" __global__ void __launch_bounds__(WARPS * WARP)
    measure_rows(const void* values, Element element, uint32_t width, Norm norm, RowSize* sizes) {
    const size_t row = blockIdx.x * WARPS + threadIdx.x / WARP;
    const uint32_t lane = threadIdx.x % WARP;
    GeometricMean entries, terms;
    float largest = 0;
    // In f32 the squares of very small weights would vanish, and the bound would not hold.
    double squares = 0;
    const auto add = [&](float entry, float gain) {
        largest = max(largest, fabsf(entry));
        entries.add(entry);
        terms.add(entry * gain);
        squares += double(entry * gain) * (entry * gain);
    };
    for (uint32_t column = lane * QUAD; column < width; column += WARP * QUAD) {
        const float4 quad = load_quad(values, element, row * width + column);
        const float4 gains = norm.weights ? load<float4>(norm.weights + column) : splat(0);
        add(quad.x, gains.x), add(quad.y, gains.y), add(quad.z, gains.z), add(quad.w, gains.w);
    }
    // Before its weights, a normalised row is no longer than this. Cauchy and Schwarz give the
    // bound, and terms with random signs the typical value.
    const float length = sqrtf(norm.width);
    const RowSize size = {
        {warp_reduce(largest, Max()), entries.of_warp()},
        {length * float(sqrt(warp_reduce(squares, Sum()))), length * terms.of_warp()},
    };
    if (lane == 0) sizes[row] = size;
}

}  // namespace measuring_rows
