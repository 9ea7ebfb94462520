// Kernels with one fault each. All run as two blocks of 64 threads with 64 floats of shared
// memory; `in` has 128 written floats and `out` 128 unwritten ones.
#include "ptx.cuh"

namespace planted {

#define PLANTED(name) \
    extern "C" __global__ void __launch_bounds__(64) planted_##name(const float* in, float* out)

__device__ __forceinline__ int thread() { return threadIdx.x; }
__device__ __forceinline__ int element() { return blockIdx.x * 64 + threadIdx.x; }
__device__ __forceinline__ float* tile() { return dynamic_shared<float>(); }

PLANTED(global_overrun) { out[element()] = in[element() + 1]; }
PLANTED(global_underrun) { out[element() - 1] = 0; }
PLANTED(shared_overrun) { tile()[thread() + 1] = 0; }
PLANTED(struct_overrun) { store(tile(), reinterpret_cast<const float4*>(in)[32]); }
PLANTED(misaligned_vector) { out[element()] = load<float4>(in + 2).x; }
PLANTED(misaligned_scalar) { out[element()] = *reinterpret_cast<const double*>(in + 1); }
PLANTED(unwritten_global) { out[element()] += 1; }

// The first block has written it, which does nothing for the second.
PLANTED(unwritten_shared) {
    if (blockIdx.x == 0) tile()[thread()] = 0;
    out[element()] = tile()[thread()];
}

PLANTED(unwritten_half) {
    reinterpret_cast<uint16_t*>(tile())[2 * thread()] = 0;
    out[element()] = tile()[thread()];
}

// Warp 1 reads what warp 0 wrote, so the simulator's own order would give the right answer.
PLANTED(read_after_write) {
    tile()[thread()] = in[element()];
    __syncwarp();
    out[element()] = tile()[thread() % 32];
}

// Thread 63 is the last to read, and must not hide the readers before it.
PLANTED(write_after_read) {
    tile()[thread()] = in[element()];
    __syncthreads();
    out[element()] = tile()[0];
    __syncwarp();
    if (thread() == 63) tile()[0] = 0;
}

PLANTED(write_after_write) { tile()[thread() / 2] = 0; }

PLANTED(shuffle_as_barrier) {
    tile()[thread()] = in[element()];
    const float first = __shfl_sync(~0u, in[element()], 0);
    out[element()] = first + tile()[thread() ^ 1];
}

// A narrow access must still meet the wide one before it.
PLANTED(mixed_widths) {
    if (thread() == 0) store(tile() + 4, make_float4(0, 0, 0, 0));
    if (thread() == 1) reinterpret_cast<uint16_t*>(tile())[15] = 0;
}

PLANTED(race_within_block) {
    out[element()] = 0;
    if (thread() == 63) out[element()] = out[element() - 63] + 1;
}

PLANTED(blocks_write) {
    __syncthreads();
    out[thread()] = 0;
}

// The second block's own read, and its barrier, must not hide the first block's read.
PLANTED(block_overwrites_input) {
    out[element()] = in[thread()];
    __syncthreads();
    if (blockIdx.x == 1) const_cast<float*>(in)[thread()] = 0;
}

PLANTED(divergent_barrier) {
    if (thread() < 32) {
        __syncthreads();
    } else {
        __syncthreads();
    }
}

PLANTED(exited_lane) {
    if (thread() == 37) return;
    out[element()] = __shfl_xor_sync(~0u, in[element()], 1);
}

PLANTED(divergent_mma) {
    double sums[2] = {};
    if (thread() != 5) mma_f64(sums, 1, 1);
    __syncthreads();
}

PLANTED(partial_mask) { __syncwarp(0xffff); }

PLANTED(ldmatrix_without_barrier) {
    if (thread() >= 32) return;
    if (thread() == 0) store(tile(), make_float4(0, 0, 0, 0));
    uint32_t fragments[4];
    ldmatrix_x4(fragments, tile());
}

PLANTED(ldmatrix_from_global) {
    uint32_t fragments[4];
    ldmatrix_x4(fragments, in);
}

// The wait leaves the latest group in flight, and the barrier is no substitute.
PLANTED(copy_read_early) {
    if (thread() < 16) cp_async_16(tile() + 4 * thread(), in + 4 * thread(), true);
    cp_async_commit();
    cp_async_wait<1>();
    __syncthreads();
    out[element()] = tile()[thread()];
}

PLANTED(copy_not_committed) {
    if (thread() != 0) return;
    cp_async_16(tile(), in, true);
    cp_async_wait<0>();
    out[element()] = tile()[0];
}

// The barrier comes before the wait, and should come after it.
PLANTED(copy_without_barrier) {
    if (thread() == 0) cp_async_16(tile(), in, true);
    cp_async_commit();
    __syncthreads();
    cp_async_wait<0>();
    out[element()] = tile()[0];
}

PLANTED(copy_overwritten) {
    if (thread() != 0) return;
    cp_async_16(tile(), in, true);
    cp_async_commit();
    tile()[1] = 0;
    cp_async_wait<0>();
}

PLANTED(copy_overrun) {
    if (thread() == 0) cp_async_16(tile(), in + 128, true);
}

// No fault, unless the host makes one.
PLANTED(nothing) { out[element()] = in[element()]; }

}  // namespace planted
