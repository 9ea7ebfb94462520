#include "machine/checker.h"

#include <stdio.h>

#include "machine/async_copy.h"
#include "machine/fault.h"
#include "machine/profile.h"
#include "machine/races.h"

// The linker's names for the two ends of this library.
extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start[], _end[];

namespace sim {
namespace {

const char* verb(const Access& access) { return access.kind == Access::WRITE ? "write" : "read"; }

// A kernel's constant tables are part of the library.
bool reads_constant(const Access& access) {
    return access.kind == Access::READ && access.address >= __ehdr_start && access.address < _end;
}

// The region that holds an access, which must be aligned.
Region& locate(const Access& access) {
    Region* region = region_near(access.address);
    if (!region) {
        fault("invalid address", access.code, "%s of %zu bytes at %p, which is %s", verb(access),
              access.bytes, access.address,
              in_arena(access.address) ? "freed or far out of bounds" : "not device memory");
    }
    if (!region->holds(access.address, access.bytes)) {
        fault("out of bounds", access.code, "%s", describe(*region, access));
    }
    if (uintptr_t(access.address) & (access.bytes - 1)) {
        fault("misaligned access", access.code, "%s", describe(*region, access));
    }
    return *region;
}

void require_space(const Access& access, bool shared, const char* instruction) {
    const Region& region = locate(access);
    if (region.shared != shared) {
        fault("wrong address space", access.code, "%s: %s", instruction, describe(region, access));
    }
}

uint16_t& written_bits(const Region& region, const void* address) {
    return region.written[size_t(region.offset_of(address)) / 16];
}

}  // namespace

const char* describe(const Region& region, const Access& access) {
    static char text[128];
    snprintf(text, sizeof text, "%s of %zu bytes at offset %td of %zu in %s memory", verb(access),
             access.bytes, region.offset_of(access.address), region.size, region.space());
    return text;
}

void check_access(const Access& access) {
    // Kernel files run their static initialisers through the hooks too.
    if (!running.kernel || reads_constant(access)) return;
    Region& region = locate(access);
    if (settings.profile) profile_access(access, region.shared);
    if (!region.shared) touch(region, access.address, access.bytes, access.kind == Access::WRITE);
    if (!settings.checks) return;

    races::record(region, access);
    uint16_t& written = written_bits(region, access.address);
    const unsigned mask = ((1u << access.bytes) - 1) << uintptr_t(access.address) % 16;
    if (access.kind == Access::WRITE) {
        written |= mask;
    } else if (mask & ~written) {
        fault(copy_in_flight(access.address) ? "copy in flight" : "unwritten memory", access.code,
              "%s", describe(region, access));
    }
}

void check_matrix_row(const void* row, const void* code) {
    if (!watching()) return;
    const Access access{row, 16, Access::MATRIX_READ, code};
    require_space(access, true, "ldmatrix");
    check_access(access);
}

void check_copy_start(void* shared, const void* global, bool valid, const void* code) {
    if (!watching()) return;
    const Access read{global, 16, Access::READ, code}, write{shared, 16, Access::WRITE, code};
    if (valid) {
        require_space(read, false, "cp.async");
        check_access(read);
    }
    require_space(write, true, "cp.async");
    check_access(write);
    written_bits(*region_near(shared), shared) = 0;
}

void check_copy_landing(void* shared, const void* code) {
    if (!settings.checks) return;
    const Access write{shared, 16, Access::WRITE, code};
    Region& region = *region_near(shared);
    uint16_t& written = written_bits(region, shared);
    if (written) {
        fault("copy in flight", code, "%s, which was written again before this wait",
              describe(region, write));
    }
    races::record(region, write);
    written = 0xffff;
}

}  // namespace sim
