// What `predict` says of a query, as in src/backend/probing.rs.
#pragma once

#include "common.cuh"

struct Prediction {
    uint32_t token;
    float log_prob, entropy;
};
