// The device's memory. A device address is a host address in one large arena, where allocations
// lie far apart and a freed one's addresses are not soon used again.
#pragma once

#include "device/types.h"
#include "machine/footprint.h"
#include "machine/races.h"

#pragma GCC visibility push(hidden)
namespace sim {

// An allocation, or the shared memory of the running block.
struct Region {
    char* base;
    size_t size;
    bool shared;
    // A bit for each byte: whether anything has written it.
    uint16_t* written;
    // One for each races::PAGE_BYTES.
    races::Page* pages;
    // For each page, its part of the running operation's footprint, or null.
    TouchedPage** touched;

    const char* space() const { return shared ? "shared" : "global"; }
    ptrdiff_t offset_of(const void* address) const {
        return static_cast<const char*>(address) - base;
    }
    bool holds(const void* address, size_t bytes) const {
        return size_t(offset_of(address)) <= size && bytes <= size - offset_of(address);
    }
};

constexpr size_t ARENA_BYTES = size_t{1} << 39;
constexpr size_t SLOT_BYTES = 1 << 20;

extern char* const arena;
// For each slot of the arena, the region that lies in it or has it as a margin.
extern Region** const slots;

inline bool in_arena(const void* address) {
    return uintptr_t(address) - uintptr_t(arena) < ARENA_BYTES;
}

// The region at or near an address, or null.
inline Region* region_near(const void* address) {
    return in_arena(address) ? slots[(uintptr_t(address) - uintptr_t(arena)) / SLOT_BYTES]
                             : nullptr;
}

// Zeroed host memory that costs nothing until it is touched.
char* reserve_pages(size_t bytes);

// Null when the device is full.
void* allocate(size_t bytes);
void release(void* address);
size_t allocated_bytes();

// Gives the next block this much unwritten shared memory.
void reset_shared_memory(size_t bytes);

// For a copy or a library call, named by `what`: faults unless the range lies in one allocation
// and, if it is read, has been written.
void check_bulk_read(const void* address, size_t bytes, const char* what);
void check_bulk_write(void* address, size_t bytes, const char* what);

// From the start of one allocation to that of another. What was unwritten stays so.
void copy_to_start(void* to, const void* from, size_t bytes);

}  // namespace sim
#pragma GCC visibility pop
