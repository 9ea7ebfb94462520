// Two kernels for the test of coverage. It finds a gap only if a launch is left out.
#include "ptx.cuh"

namespace gaps {

template <class T>
__device__ __forceinline__ T magnitude(T value) {
    if (value < 0) {
        return -value;
    }
    return value;
}

extern "C" __global__ void __launch_bounds__(1) gap_magnitude(int value, int* out) {
    out[blockIdx.y * gridDim.x + blockIdx.x] = magnitude(value);
}

extern "C" __global__ void __launch_bounds__(1) gap_layers(int value, int* out) {
    out[blockIdx.z] = value;
}

}  // namespace gaps
