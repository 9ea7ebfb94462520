// Correct kernels that come close to a fault, and kernels whose memory traffic has a known cost.
#include "ptx.cuh"

namespace controls {

// Blocks of 96 threads, of which 64 stay. Each step moves a block's values to other threads:
// out[i] = in[(63 - i) ^ 1 ^ 32], within the block.
extern "C" __global__ void __launch_bounds__(96, 2)
    control_barriers(const float* in, float* scratch, float* out) {
    const int thread = threadIdx.x, first = blockIdx.x * 64;
    if (thread >= 64) return;
    float* tile = dynamic_shared<float>();
    if (thread < 16) cp_async_16(tile + 4 * thread, in + first + 4 * thread, true);
    cp_async_commit();
    cp_async_wait<0>();
    __syncthreads();
    const float reversed = tile[63 - thread];
    __syncthreads();
    tile[thread] = reversed;
    __syncwarp();
    scratch[first + thread] = tile[thread ^ 1];
    __syncthreads();
    out[first + thread] = scratch[first + (thread ^ 32)];
}

// Neighbouring bytes belong to different blocks.
extern "C" __global__ void control_bytes(uint8_t* out) {
    static constexpr uint8_t SQUARES[4] = {0, 1, 4, 9};
    out[threadIdx.x * gridDim.x + blockIdx.x] = SQUARES[threadIdx.x] + blockIdx.x;
}

// out[8][64]: every shuffle and vote, on the thread's number.
extern "C" __global__ void __launch_bounds__(64) control_shuffles(double* out) {
    const int thread = threadIdx.x;
    const double results[8] = {
        double(__shfl_sync(~0u, thread, 35)),
        double(__shfl_sync(~0u, unsigned(thread), 1, 4)),
        __shfl_xor_sync(~0u, thread + 0.5f, 5),
        __shfl_down_sync(~0u, thread + 1e-9, 3),
        double(__shfl_up_sync(~0u, thread, 2, 8)),
        double(__ballot_sync(~0u, thread % 32 < thread / 32 + 3)),
        double(__any_sync(~0u, thread == 40)),
        double(__all_sync(~0u, thread != 40)),
    };
    for (int i = 0; i < 8; ++i) out[i * 64 + thread] = results[i];
}

struct Triple {
    int x, y, z;
};

// Too long for g++ to inline by choice.
__device__ Triple multiples(Triple of, int factor) {
    Triple sum{};
#pragma GCC unroll 64
    for (int i = 0; i < 64; ++i) {
        if (__any_sync(~0u, i < factor)) sum = {sum.x + of.x, sum.y + of.y, sum.z + of.z};
    }
    return sum;
}

// Structs that go from memory to memory, whole, through calls: out = 6 in, and copy = in.
extern "C" __global__ void __launch_bounds__(32)
    control_structs(const Triple* in, Triple* out, uint4* copy) {
    Triple* doubled = dynamic_shared<Triple>();
    doubled[threadIdx.x] = multiples(in[threadIdx.x], 2);
    out[threadIdx.x] = multiples(doubled[threadIdx.x], 3);
    if (threadIdx.x < 24) copy[threadIdx.x] = load<uint4>(&in->x + 4 * threadIdx.x);
}

// Parameters with padding between them and none after, in a kernel that a macro names.
#define CONTROL(name) extern "C" __global__ void __launch_bounds__(1) control_##name
CONTROL(arguments)(uint8_t byte, double real, Triple triple, double* out, int last) {
    const unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    out[block] = byte + real + triple.x + triple.y + triple.z + last + block;
}

// One warp writes and then reads element lane / share * stride of shared memory.
template <class T>
__device__ void strided_shared(int stride, int share, T* out) {
    T* element = dynamic_shared<T>() + threadIdx.x / share * stride;
    if (threadIdx.x % share == 0) store(element, T{});
    __syncwarp();
    store(out + threadIdx.x, load<T>(element));
}

#define COST(name, T)                                                                      \
    extern "C" __global__ void __launch_bounds__(32) name(int stride, int share, T* out) { \
        strided_shared(stride, share, out);                                                \
    }
COST(cost_shared_4, float)
COST(cost_shared_8, float2)
COST(cost_shared_16, float4)

// One warp writes rows that lie `stride` chunks apart, and reads them with ldmatrix.
extern "C" __global__ void __launch_bounds__(32) cost_ldmatrix(int stride) {
    uint4* row = dynamic_shared<uint4>() + threadIdx.x * stride;
    store(row, make_uint4(0, 0, 0, 0));
    __syncwarp();
    uint32_t fragments[4];
    ldmatrix_x4(fragments, row);
}

// One warp reads `count` floats, `stride` apart, and writes them side by side.
extern "C" __global__ void __launch_bounds__(32)
    cost_global(const float* in, int stride, int count, float* out) {
    for (int i = threadIdx.x; i < count; i += 32) out[i] = in[i * stride];
}

// Every block reads all of `table` and the first half of each of `pairs`, and adds to its own
// floats of `sums` by way of shared memory.
extern "C" __global__ void __launch_bounds__(32)
    cost_traffic(const float4* table, const uint16_t* pairs, int count, float* sums) {
    float* sum = dynamic_shared<float>() + threadIdx.x;
    *sum = 0;
    for (int i = 0; i < count; ++i) *sum += load<float4>(table + i).x + pairs[2 * i];
    sums[blockIdx.x * 32 + threadIdx.x] += *sum;
}

}  // namespace controls
