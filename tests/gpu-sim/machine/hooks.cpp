// Where a kernel's loads and stores enter the checker: the calls that -fsanitize=thread puts
// before each one, and the vector accesses of ptx.cuh.
#include <string.h>

#include "device/instructions.h"
#include "machine/checker.h"

using sim::Access;

namespace {

// A copy of a struct, as the widest aligned accesses of up to 16 bytes that make it up.
void check_struct(const void* address, size_t bytes, Access::Kind kind, const void* code) {
    const size_t piece = size_t{1} << __builtin_ctzl(uintptr_t(address) | bytes | 16);
    for (size_t done = 0; done < bytes; done += piece) {
        sim::check(static_cast<const char*>(address) + done, piece, kind, code);
    }
}

}  // namespace

#define CALLER __builtin_return_address(0)

#define SCALAR_HOOKS(bytes)                                                                      \
    void __tsan_read##bytes(void* address) { sim::check(address, bytes, Access::READ, CALLER); } \
    void __tsan_write##bytes(void* address) { sim::check(address, bytes, Access::WRITE, CALLER); }

#pragma GCC visibility push(hidden)
extern "C" {

void __tsan_init() {}

SCALAR_HOOKS(1)
SCALAR_HOOKS(2)
SCALAR_HOOKS(4)
SCALAR_HOOKS(8)

// g++ uses the first two for any 16-byte struct that is aligned to 8.
void __tsan_read16(void* address) { check_struct(address, 16, Access::READ, CALLER); }
void __tsan_write16(void* address) { check_struct(address, 16, Access::WRITE, CALLER); }
void __tsan_read_range(void* address, size_t bytes) {
    check_struct(address, bytes, Access::READ, CALLER);
}
void __tsan_write_range(void* address, size_t bytes) {
    check_struct(address, bytes, Access::WRITE, CALLER);
}

}  // extern "C"
#pragma GCC visibility pop

namespace sim {
namespace {

template <class T>
T checked_load(const void* from, const void* code) {
    check(from, sizeof(T), Access::READ, code);
    T value;
    memcpy(&value, from, sizeof value);
    return value;
}

template <class T>
void checked_store(void* to, T value, const void* code) {
    check(to, sizeof value, Access::WRITE, code);
    memcpy(to, &value, sizeof value);
}

}  // namespace

uint64_t load_8(const void* from) { return checked_load<uint64_t>(from, CALLER); }
Bits128 load_16(const void* from) { return checked_load<Bits128>(from, CALLER); }
void store_8(void* to, uint64_t value) { checked_store(to, value, CALLER); }
void store_16(void* to, Bits128 value) { checked_store(to, value, CALLER); }

}  // namespace sim
