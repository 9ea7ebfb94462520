// A stable counting sort of the choices by their experts, and the tiles of the sorted list. One
// block: one expert. It reads all choices, which lie in the L2 cache, and counts those of lower
// experts for itself. That takes no atomics and no second launch. One warp: a stretch of the
// choices. Shared memory: two counts for each warp.
#include "choice.cuh"

namespace sorting {

constexpr int MAX_THREADS = 1024;

// The index of an expert's first tile, if so many choices come before its own. From one expert to
// the next, both terms grow by at least the first one's tiles, so no block needs another's count.
// The first term is the closer one when there are few choices. `tile_count` in
// src/backend/cuda/experts/sort.rs is this for the expert after the last.
__device__ __forceinline__ uint32_t first_tile(uint32_t before, uint32_t expert, uint32_t size) {
    return min(before, before / size + expert);
}

extern "C" __global__ void __launch_bounds__(MAX_THREADS)
    sort_choices(const Choice* choices, uint32_t count, uint32_t tile_size, uint32_t* order,
                 ExpertTile* tiles) {
    const uint32_t expert = blockIdx.x, warps = blockDim.x / WARP;
    const uint32_t warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    const uint32_t stretch = (count + blockDim.x - 1) / blockDim.x * WARP;
    const uint32_t begin = warp * stretch, end = min(begin + stretch, count);

    uint32_t lower = 0, own = 0;
#pragma unroll 8
    for (uint32_t at = begin + lane; at < end; at += WARP) {
        const uint32_t other = choices[at].expert;
        lower += other < expert, own += other == expert;
    }
    uint32_t* own_counts = dynamic_shared<uint32_t>() + warps;
    own = warp_reduce(own, Sum());
    if (lane == 0) own_counts[warp] = own;
    const uint32_t start = block_reduce(lower, Sum(), dynamic_shared<uint32_t>());
    const uint32_t counted = lane < warps ? own_counts[lane] : 0;
    const uint32_t len = warp_reduce(counted, Sum());

    const uint32_t first = first_tile(start, expert, tile_size);
    const uint32_t tile_count = first_tile(start + len, expert + 1, tile_size) - first;
    for (uint32_t tile = threadIdx.x; tile < tile_count; tile += blockDim.x) {
        const uint32_t done = min(tile * tile_size, len);
        tiles[first + tile] = {expert, start + done, min(len - done, tile_size)};
    }

    uint32_t next = start + warp_reduce(lane < warp ? counted : 0, Sum());
    if (own == 0) return;
#pragma unroll 4
    for (uint32_t at = begin; at < end; at += WARP) {
        const bool is_own = at + lane < end && choices[at + lane].expert == expert;
        const uint32_t lanes = __ballot_sync(ALL_LANES, is_own);
        if (is_own) order[next + __popc(lanes & ((1u << lane) - 1))] = at + lane;
        next += __popc(lanes);
    }
}

}  // namespace sorting
