// The soft cap of attention's logits and of the head's, as in src/backend/cpu/exp.rs.
#pragma once

__device__ __forceinline__ float soft_cap(float x, float cap) { return cap * tanhf(x * (1 / cap)); }
