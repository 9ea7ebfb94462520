// Counts the bytes of global memory that each kernel moves: each byte once for each launch that
// reads it and once for each launch that writes it, as if caches served every repeated access.
#pragma once

#include "machine/footprint.h"

namespace sim {

// `name` is a kernel's, or "cuBLAS" for a product.
void count_traffic(const char* name, const Footprint& footprint);

}  // namespace sim
