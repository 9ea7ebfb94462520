// How far a request's original lies from its variants, in their standard deviations.
// One thread: one request at one layer.
#include "measures.cuh"

namespace normalization {

struct Outcome {
    double values[3], normalized[3], pivot;
};

// One field of one request's sequences, the original first.
struct Series {
    const Measures* layer;
    const uint32_t* spans;
    int count;
    double Measures::*field;

    __device__ __forceinline__ double operator[](int sequence) const {
        return layer[spans[sequence]].*field;
    }
};

__device__ __forceinline__ double standard_score(Series series) {
    const int variants = series.count - 1;
    if (variants == 0) return missing();
    // Values are measured from the first variant, so that equal ones have a mean of exactly zero,
    // and so no spread.
    const double origin = series[1], value = series[0];
    double mean = 0, variance = 0;
    for (int i = 1; i <= variants; ++i) mean += series[i] - origin;
    mean /= variants;
    for (int i = 1; i <= variants; ++i) {
        const double deviation = series[i] - origin - mean;
        variance += deviation * deviation;
    }
    variance /= variants;
    if (variance == 0 && !isnan(value)) return INFINITY;
    return (value - origin - mean) / sqrt(variance);
}

// Bit i of `wanted` stands for the i-th statistic of an outcome.
extern "C" __global__ void __launch_bounds__(128)
    normalize(const Stretch* requests, const uint32_t* sequences, const Measures* measures,
              uint32_t spans, uint32_t layers, uint32_t count, uint32_t wanted, Outcome* outcomes) {
    const uint32_t index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= count) return;
    const Stretch request = requests[index / layers];
    const auto series = [&](double Measures::*field) {
        const Measures* layer = measures + size_t{index % layers} * spans;
        return Series{layer, sequences + request.start, int(request.len), field};
    };
    Outcome& outcome = outcomes[index];
    const auto write = [&](int statistic, Series values) {
        const bool is_wanted = wanted >> statistic & 1;
        outcome.values[statistic] = is_wanted ? values[0] : missing();
        outcome.normalized[statistic] = is_wanted ? standard_score(values) : missing();
    };
    write(0, series(&Measures::hidden));
    write(1, series(&Measures::entropy));
    write(2, series(&Measures::attention));

    const Series pivots = series(&Measures::pivot);
    double least = 1;
    if (wanted & 1) {
        for (int i = 0; i < pivots.count; ++i) least = min(least, pivots[i]);
    }
    outcome.pivot = least;
}

}  // namespace normalization
