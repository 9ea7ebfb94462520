// Finds two accesses to one byte, at least one of them a write, that nothing puts in order.
//
// Launches are in order. Within a launch blocks never are. Within a block, __syncthreads orders
// all threads and __syncwarp the lanes of a warp; shuffles and mma order nothing.
#pragma once

#include <stddef.h>
#include <stdint.h>

namespace sim {

struct Access;
struct Region;

namespace races {

constexpr size_t PAGE_BYTES = 4096;

struct Cell;

// The history of a page of memory in one launch. A cell stands for as many bytes as the narrowest
// access to the page, so vector accesses are cheap and neighbouring halves of a word do not clash.
struct Page {
    uint64_t launch;
    Cell* cells;
    int cell_shift;
};

void start_launch();
void start_block();
void pass_barrier();
void pass_warp_barrier();

// Records an access of the running thread, a power of two of bytes up to 16 and aligned to it.
void record(Region& region, const Access& access);

}  // namespace races
}  // namespace sim
