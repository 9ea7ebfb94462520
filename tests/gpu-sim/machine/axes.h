// For coverage: the axes of blockIdx that each kernel read, and those with several blocks.
#pragma once

#include "device/kernel.h"

namespace sim {

// Before the launch's first block runs.
void note_grid(const Kernel& kernel, uint3 grid);

}  // namespace sim
