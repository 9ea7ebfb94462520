// What a kernel asks of the simulated machine. Operands go by value, so that a kernel's arrays
// can stay in registers, out of the memory hooks' way.
#pragma once

#include "device/types.h"

namespace sim {

// machine/scheduler.cpp
void sync_threads(Site site);

// machine/warp.cpp
void sync_warp(unsigned mask, Site site);
uint64_t shuffle(unsigned mask, uint64_t value, int source_lane, Site site);
unsigned ballot(unsigned mask, bool vote, Site site);
enum class Half { BF16, F16 };
float4 mma_m16n8k16(Half half, uint4 a, uint2 b, float4 c, Site site);
double2 mma_m8n8k4(double a, double b, double2 c, Site site);
uint4 load_matrices(const void* row, bool transpose, Site site);

// machine/async_copy.cpp
void start_copy(void* shared, const void* global, bool valid);
void commit_copies();
void wait_for_copies(int groups_left);

// machine/hooks.cpp
uint64_t load_8(const void* from);
Bits128 load_16(const void* from);
void store_8(void* to, uint64_t value);
void store_16(void* to, Bits128 value);

// machine/axes.cpp. In the build for coverage, `run` puts this in place of blockIdx.x, .y and .z.
unsigned read_block_index(char axis);

// machine/memory.cpp
[[gnu::const]] void* shared_memory();

}  // namespace sim
