// Runs a grid: block after block, and within a block one warp at a time up to the next barrier.
#pragma once

#include "device/kernel.h"

#pragma GCC visibility push(hidden)
namespace sim {

constexpr int MAX_THREADS = 1024;

// What kernels see as threadIdx, blockIdx, blockDim and gridDim.
extern uint3 thread_index asm("sim_thread_index");
extern uint3 block_index asm("sim_block_index");
extern uint3 block_size asm("sim_block_size");
extern uint3 grid_size asm("sim_grid_size");

extern struct Running {
    // Null between launches.
    const Kernel* kernel;
    // Within the block, x fastest.
    int thread;
    // All the threads' stacks.
    const char* stacks;
    size_t stack_bytes;
} running;

inline int running_lane() { return running.thread & (WARP - 1); }

void run_grid(const Kernel& kernel, uint3 grid, uint3 block, size_t shared, const char* arguments);

// Waits until all 32 lanes are at this site and `collective` has run, once for them all.
void meet_warp(Site site, void (*collective)());

}  // namespace sim
#pragma GCC visibility pop
