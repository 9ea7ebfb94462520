// Modules and launches. The image is ignored: every module has the kernels that g++ compiled in.
// A kernel runs to its end inside the launch.
#include <string.h>

#include <deque>

#include "driver/api.h"
#include "driver/order.h"
#include "machine/fault.h"
#include "machine/scheduler.h"
#include "machine/settings.h"
#include "machine/traffic.h"

namespace sim {
namespace {

constexpr size_t DEFAULT_SHARED_LIMIT = 48 << 10;
constexpr size_t MAX_ARGUMENT_BYTES = 4096;
constexpr uint3 MAX_GRID = {0x7fffffff, 65535, 65535};
constexpr unsigned MAX_BLOCK_Z = 64;

constexpr int CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8;
constexpr uintptr_t CU_LAUNCH_PARAM_BUFFER_POINTER = 1, CU_LAUNCH_PARAM_BUFFER_SIZE = 2;

struct Function {
    Kernel kernel;
    size_t shared_limit;
};

using Module = std::deque<Function>;

// Kernels register themselves while the library is loaded, perhaps before this file's statics.
Module& all_kernels() {
    static Module& module = *new Module;
    return module;
}

unsigned next_bound;

void check_shape(const Function& function, uint3 grid, uint3 block, size_t shared) {
    const char* name = function.kernel.name;
    const double threads = double(block.x) * block.y * block.z;
    if (threads == 0 || threads > function.kernel.max_threads || block.z > MAX_BLOCK_Z) {
        fault("launch limit", nullptr, "%s has a block of (%u, %u, %u) threads, and allows %u",
              name, block.x, block.y, block.z, function.kernel.max_threads);
    }
    if (grid.x - 1 >= MAX_GRID.x || grid.y - 1 >= MAX_GRID.y || grid.z - 1 >= MAX_GRID.z) {
        fault("launch limit", nullptr,
              "%s has a grid of (%u, %u, %u), and the limit is (%u, %u, %u)", name, grid.x, grid.y,
              grid.z, MAX_GRID.x, MAX_GRID.y, MAX_GRID.z);
    }
    if (shared > function.shared_limit) {
        fault("launch limit", nullptr, "%s asks for %zu bytes of shared memory, and may have %zu",
              name, shared, function.shared_limit);
    }
}

// A copy of the argument buffer that `extra` names.
const char* take_arguments(const Kernel& kernel, void** extra) {
    const void* buffer = nullptr;
    size_t bytes = 0;
    for (; extra && extra[0]; extra += 2) {
        if (uintptr_t(extra[0]) == CU_LAUNCH_PARAM_BUFFER_POINTER) buffer = extra[1];
        if (uintptr_t(extra[0]) == CU_LAUNCH_PARAM_BUFFER_SIZE)
            bytes = *static_cast<size_t*>(extra[1]);
    }
    if (bytes != kernel.argument_bytes || bytes > MAX_ARGUMENT_BYTES) {
        fault("argument size", nullptr, "%s takes %zu bytes of arguments, and was given %zu",
              kernel.name, kernel.argument_bytes, bytes);
    }
    alignas(16) static char arguments[MAX_ARGUMENT_BYTES];
    if (buffer) memcpy(arguments, buffer, bytes);
    return arguments;
}

}  // namespace

bool bound_next_kernel(unsigned threads) {
    next_bound = threads;
    return true;
}

bool add_kernel(Kernel kernel) {
    kernel.max_threads = next_bound ? std::exchange(next_bound, 0) : MAX_THREADS;
    all_kernels().push_back({kernel, DEFAULT_SHARED_LIMIT});
    return true;
}

EXPORT Status cuModuleLoadData(Module** module, const void*) {
    Call call;
    *module = new Module(all_kernels());
    return CUDA_SUCCESS;
}

EXPORT Status cuModuleUnload(Module* module) {
    Call call;
    delete module;
    return CUDA_SUCCESS;
}

EXPORT Status cuModuleGetFunction(Function** found, Module* module, const char* name) {
    Call call;
    for (Function& function : *module) {
        if (strcmp(function.kernel.name, name) == 0) {
            *found = &function;
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_NOT_FOUND;
}

EXPORT Status cuFuncSetAttribute(Function* function, int attribute, int value) {
    Call call;
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) {
        fault("not simulated", nullptr, "function attribute %d", attribute);
    }
    if (size_t(value) > settings.chip.shared_limit) {
        fault("launch limit", nullptr, "%s asks for %d bytes of shared memory, and %s has %zu",
              function->kernel.name, value, settings.chip.architecture, settings.chip.shared_limit);
    }
    function->shared_limit = value;
    return CUDA_SUCCESS;
}

EXPORT Status cuFuncGetParamInfo(Function* function, size_t index, size_t* offset, size_t* size) {
    Call call;
    if (index >= function->kernel.parameter_count) return CUDA_ERROR_INVALID_VALUE;
    *offset = function->kernel.offsets[index];
    *size = function->kernel.sizes[index];
    return CUDA_SUCCESS;
}

EXPORT Status cuLaunchKernel(Function* function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                             unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                             void* stream, void** parameters, void** extra) {
    Call call;
    if (parameters) fault("not simulated", nullptr, "arguments as a list of pointers");
    const uint3 grid{grid_x, grid_y, grid_z}, block{block_x, block_y, block_z};
    check_shape(*function, grid, block, shared);
    ++counters.launches;
    start_footprint();
    run_grid(function->kernel, grid, block, shared, take_arguments(function->kernel, extra));
    Footprint footprint = finish_footprint();
    count_traffic(function->kernel.name, footprint);
    queue_operation(stream_of(stream), function->kernel.name, std::move(footprint));
    return CUDA_SUCCESS;
}

}  // namespace sim
