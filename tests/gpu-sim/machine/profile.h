// Counts what each kernel's accesses would cost on hardware, beside the least they could cost:
// wavefronts in shared memory (bank conflicts) and 32-byte sectors in global memory (coalescing).
#pragma once

#include "device/kernel.h"
#include "machine/checker.h"

namespace sim {

void profile_launch(const Kernel& kernel);
void profile_access(const Access& access, bool shared);

// Every lane of the running warp has now waited or exited.
void profile_round();

}  // namespace sim
