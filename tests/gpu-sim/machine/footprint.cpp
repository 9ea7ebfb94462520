#include "machine/footprint.h"

#include <algorithm>
#include <utility>

#include "machine/memory.h"
#include "machine/settings.h"

namespace sim {
namespace {

bool recording;
// Never destroyed: another host thread may be in a kernel when the process exits.
Footprint& current = *new Footprint;

TouchedPage& touched_page(Region& region, size_t index) {
    TouchedPage*& page = region.touched[index];
    if (!page) page = &current.emplace_back(TouchedPage{region.base + index * races::PAGE_BYTES});
    return *page;
}

}  // namespace

void start_footprint() { recording = settings.checks || settings.traffic; }

Footprint finish_footprint() {
    recording = false;
    for (const TouchedPage& page : current) {
        Region& region = *region_near(page.start);
        region.touched[region.offset_of(page.start) / races::PAGE_BYTES] = nullptr;
    }
    return std::exchange(current, {});
}

void touch(Region& region, const void* address, size_t bytes, bool write) {
    if (!recording) return;
    for (size_t at = region.offset_of(address), end = at + bytes; at < end;) {
        const size_t count = std::min(end - at, 64 - at % 64);
        TouchedPage& page = touched_page(region, at / races::PAGE_BYTES);
        uint64_t& word = (write ? page.written : page.read).words[at % races::PAGE_BYTES / 64];
        word |= ~uint64_t{0} >> (64 - count) << at % 64;
        at += count;
    }
}

}  // namespace sim
