// The bytes of global memory that one operation (a launch, a copy or a product) reads and writes.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include <deque>

#include "machine/races.h"

#pragma GCC visibility push(hidden)
namespace sim {

// A set of the bytes of one page, with a bit for each.
struct ByteSet {
    static constexpr size_t WORDS = races::PAGE_BYTES / 64;
    uint64_t words[WORDS];

    size_t count() const {
        size_t bytes = 0;
        for (const uint64_t word : words) bytes += __builtin_popcountl(word);
        return bytes;
    }

    // The first byte that is in both sets, or PAGE_BYTES if there is none.
    size_t first_shared(const ByteSet& other) const {
        for (size_t i = 0; i < WORDS; ++i) {
            const uint64_t both = words[i] & other.words[i];
            if (both) return 64 * i + __builtin_ctzl(both);
        }
        return races::PAGE_BYTES;
    }
};

struct TouchedPage {
    const char* start;
    ByteSet read, written;
};

using Footprint = std::deque<TouchedPage>;

// Between these two calls, each access to global memory is recorded if a setting needs it.
void start_footprint();
Footprint finish_footprint();

// Records an access to a range that lies in the region.
void touch(Region& region, const void* address, size_t bytes, bool write);

}  // namespace sim
#pragma GCC visibility pop
