// What `rotate` leaves for `attend`, as in src/backend/cuda/heads.rs.
#pragma once

#include "quad.cuh"

// A head is stored as SIZE scaled f16 values or, in two `parts`, as SIZE high bf16 parts and then
// as many low ones. SIZE is the kernel's: `head_width`, padded with zeros to a power of two.
struct Heads {
    // The queries, as [row of the chunk][head]. They are scaled so that a product with a key is a
    // logit in base 2.
    uint16_t* queries;
    // The KV cache, as [slot][key head].
    uint16_t *keys, *values;
    // What multiplies the context, as [row of the chunk][head][head_width], or null.
    float* gates;
    int heads, kv_heads, head_width, parts;
    // The plan's tiles are for so many groups of query heads. It is a multiple of `kv_heads`.
    int groups, padding;
    // The chunk's first row in the batch.
    size_t first_row;
};
