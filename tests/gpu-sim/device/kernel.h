// How a kernel tells the driver its name, launch bounds and parameters.
//
// `run` finds the names in the preprocessed source and defines each as a macro. The head of a
// kernel then expands to a declaration, a registration and the head again, and the compiler
// deduces the rest. So nothing else in a kernel's file can be a function of the same name.
#pragma once

#include <utility>

#include "device/types.h"

#define SIM_JOIN_(a, b) a##b
#define SIM_JOIN(a, b) SIM_JOIN_(a, b)

#define __global__

// Each of these follows `extern "C" void`, and ends with it again.
#define __launch_bounds__(threads, ...)                                                      \
    sim_never_defined();                                                                     \
    static const bool SIM_JOIN(sim_bounded_, __COUNTER__) = sim::bound_next_kernel(threads); \
    extern "C" void

// Flattened, as nvcc would: g++ puts no hook on a struct that a call takes from or returns to
// memory.
#define SIM_KERNEL(name, ...)                                                    \
    name(__VA_ARGS__);                                                           \
    static const bool sim_registered_##name = sim::register_kernel(#name, name); \
    extern "C" [[gnu::flatten]] void name(__VA_ARGS__)

namespace sim {

struct Kernel {
    const char* name;
    // Where the last parameter ends. The driver counts no padding after it.
    size_t argument_bytes;
    void (*entry)();
    void (*call)(void (*entry)(), const char* arguments);
    unsigned max_threads;
    size_t parameter_count;
    const size_t *offsets, *sizes;
};

// driver/module.cpp
bool bound_next_kernel(unsigned threads);
bool add_kernel(Kernel kernel);

// Where each parameter lies in the argument buffer.
template <class... Parameters>
struct Layout {
    size_t offsets[sizeof...(Parameters) + 1] = {};
    size_t sizes[sizeof...(Parameters) + 1] = {sizeof(Parameters)...};
    size_t bytes = 0;

    constexpr Layout() {
        [[maybe_unused]] size_t index = 0;
        (place(index++, sizeof(Parameters), alignof(Parameters)), ...);
    }

    constexpr void place(size_t index, size_t size, size_t alignment) {
        offsets[index] = (bytes + alignment - 1) / alignment * alignment;
        bytes = offsets[index] + size;
    }
};

template <class Indices, class... Parameters>
struct Caller;

template <size_t... Index, class... Parameters>
struct Caller<std::index_sequence<Index...>, Parameters...> {
    static constexpr Layout<Parameters...> LAYOUT{};

    [[gnu::no_sanitize_thread]] static void call(void (*entry)(), const char* arguments) {
        reinterpret_cast<void (*)(Parameters...)>(entry)(
            *reinterpret_cast<const Parameters*>(arguments + LAYOUT.offsets[Index])...);
    }
};

template <class... Parameters>
bool register_kernel(const char* name, void (*entry)(Parameters...)) {
    using Call = Caller<std::index_sequence_for<Parameters...>, Parameters...>;
    const auto& layout = Call::LAYOUT;
    return add_kernel({name, layout.bytes, reinterpret_cast<void (*)()>(entry), Call::call, 0,
                       sizeof...(Parameters), layout.offsets, layout.sizes});
}

}  // namespace sim
