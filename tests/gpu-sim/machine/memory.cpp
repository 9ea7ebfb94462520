#include "machine/memory.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "device/instructions.h"
#include "machine/fault.h"
#include "machine/settings.h"

namespace sim {

char* reserve_pages(size_t bytes) {
    void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED)
        fault("host limit", nullptr, "cannot reserve %zu bytes of addresses", bytes);
    return static_cast<char*>(pages);
}

constexpr size_t SLOT_COUNT = ARENA_BYTES / SLOT_BYTES;

char* const arena = reserve_pages(ARENA_BYTES);
Region** const slots = reinterpret_cast<Region**>(reserve_pages(SLOT_COUNT * sizeof(Region*)));

namespace {

size_t allocated, next_slot;

// With a margin on either side.
size_t slots_for(size_t bytes) { return (bytes + SLOT_BYTES - 1) / SLOT_BYTES + 2; }

// Takes the next free run of slots, going round the arena at most once.
Region* place(size_t bytes, bool shared) {
    const size_t count = slots_for(bytes);
    for (size_t tried = 0, run = 0; run < count; ++tried, ++next_slot) {
        if (tried == 2 * SLOT_COUNT) return nullptr;
        if (next_slot == SLOT_COUNT) next_slot = run = 0;
        run = slots[next_slot] ? 0 : run + 1;
    }
    const size_t first = next_slot - count, pages = bytes / races::PAGE_BYTES + 1;
    Region* region = new Region{
        arena + (first + 1) * SLOT_BYTES,
        bytes,
        shared,
        static_cast<uint16_t*>(calloc(bytes / 16 + 1, sizeof(uint16_t))),
        static_cast<races::Page*>(calloc(pages, sizeof(races::Page))),
        static_cast<TouchedPage**>(calloc(pages, sizeof(TouchedPage*))),
    };
    for (size_t slot = first; slot < next_slot; ++slot) slots[slot] = region;
    return region;
}

Region* const shared_region = place(settings.chip.shared_limit, true);

Region& region_holding(const void* address, size_t bytes, const char* what) {
    Region* region = region_near(address);
    if (!region || region->shared) {
        fault("invalid address", nullptr, "%s at %p, which is in no allocation", what, address);
    }
    if (!region->holds(address, bytes)) {
        fault("out of bounds", nullptr, "%s of %zu bytes at offset %td of an allocation of %zu",
              what, bytes, region->offset_of(address), region->size);
    }
    return *region;
}

// Calls visit(word, mask, offset of the word's first byte) over the `written` bits of a range.
template <class Visit>
void visit_bits(Region& region, const void* address, size_t bytes, Visit visit) {
    const size_t begin = region.offset_of(address), end = begin + bytes;
    for (size_t at = begin / 16 * 16; at < end; at += 16) {
        unsigned mask = 0xffff;
        if (at < begin) mask &= mask << (begin - at);
        if (at + 16 > end) mask &= 0xffff >> (at + 16 - end);
        visit(region.written[at / 16], mask, at);
    }
}

}  // namespace

void* allocate(size_t bytes) {
    Region* region = bytes <= settings.memory - allocated ? place(bytes, false) : nullptr;
    if (!region) return nullptr;
    allocated += bytes;
    return region->base;
}

void release(void* address) {
    Region* region = region_near(address);
    if (!region || region->shared || region->base != address) {
        fault("invalid address", nullptr, "freeing %p, which starts no allocation", address);
    }
    const size_t first = (region->base - arena) / SLOT_BYTES - 1, count = slots_for(region->size);
    memset(slots + first, 0, count * sizeof(Region*));
    madvise(arena + first * SLOT_BYTES, count * SLOT_BYTES, MADV_DONTNEED);
    allocated -= region->size;
    free(region->written);
    free(region->pages);
    free(region->touched);
    delete region;
}

size_t allocated_bytes() { return allocated; }

void* shared_memory() { return shared_region->base; }

void reset_shared_memory(size_t bytes) {
    shared_region->size = bytes;
    memset(shared_region->written, 0, (bytes / 16 + 1) * sizeof(uint16_t));
}

void check_bulk_read(const void* address, size_t bytes, const char* what) {
    Region& region = region_holding(address, bytes, what);
    touch(region, address, bytes, false);
    if (!settings.checks) return;
    visit_bits(region, address, bytes, [&](uint16_t word, unsigned mask, size_t at) {
        if (const unsigned missing = mask & ~word) {
            fault("unwritten memory", nullptr, "%s reads offset %zu of an allocation of %zu bytes",
                  what, at + __builtin_ctz(missing), region.size);
        }
    });
}

void check_bulk_write(void* address, size_t bytes, const char* what) {
    Region& region = region_holding(address, bytes, what);
    touch(region, address, bytes, true);
    if (!settings.checks) return;
    visit_bits(region, address, bytes, [](uint16_t& word, unsigned mask, size_t) { word |= mask; });
}

void copy_to_start(void* to, const void* from, size_t bytes) {
    Region& target = region_holding(to, bytes, "a copy");
    Region& source = region_holding(from, bytes, "a copy");
    if (target.base != to || source.base != from)
        fault("not simulated", nullptr, "a copy from or to the middle of an allocation");
    touch(source, from, bytes, false);
    touch(target, to, bytes, true);
    memcpy(to, from, bytes);
    visit_bits(target, to, bytes, [&](uint16_t& word, unsigned mask, size_t at) {
        word = (word & ~mask) | (source.written[at / 16] & mask);
    });
}

}  // namespace sim
