// What the kernels of a mixture of experts hand to each other.
#pragma once

#include "common.cuh"

// This mirrors Choice in src/backend/experts.rs.
struct Choice {
    uint32_t expert;
    float weight;
};

// Some of one expert's choices, as a stretch of the sorted list. It may be empty.
// This mirrors ExpertTile in src/backend/cuda/experts/sort.rs.
struct ExpertTile {
    uint32_t expert, start, len;
};
