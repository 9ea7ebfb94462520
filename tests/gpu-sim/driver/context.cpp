// The one device and its primary context.
#include <pthread.h>
#include <stdio.h>

#include <atomic>

#include "driver/api.h"
#include "machine/fault.h"
#include "machine/settings.h"

namespace sim {
namespace {

enum Attribute {
    MULTIPROCESSOR_COUNT = 16,
    COMPUTE_CAPABILITY_MAJOR = 75,
    COMPUTE_CAPABILITY_MINOR = 76,
    MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
};

pthread_mutex_t machine = PTHREAD_MUTEX_INITIALIZER;
// Its address is the context's handle.
std::atomic<int> retained;
thread_local void* current_context;

}  // namespace

Call::Call(const char* function) {
    pthread_mutex_lock(&machine);
    if (current_context != &retained || retained == 0) {
        fault("no context", nullptr, "%s on a thread that has no live context", function);
    }
}

Call::~Call() { pthread_mutex_unlock(&machine); }

EXPORT Status cuInit(unsigned) { return CUDA_SUCCESS; }

EXPORT Status cuDriverGetVersion(int* version) {
    *version = 13000;
    return CUDA_SUCCESS;
}

EXPORT Status cuGetErrorString(Status status, const char** text) {
    switch (status) {
        case CUDA_SUCCESS:
            *text = "no error";
            break;
        case CUDA_ERROR_INVALID_VALUE:
            *text = "invalid argument";
            break;
        case CUDA_ERROR_OUT_OF_MEMORY:
            *text = "out of memory";
            break;
        case CUDA_ERROR_INVALID_DEVICE:
            *text = "invalid device ordinal";
            break;
        case CUDA_ERROR_INVALID_HANDLE:
            *text = "invalid resource handle";
            break;
        case CUDA_ERROR_NOT_FOUND:
            *text = "named symbol not found";
            break;
        case CUDA_ERROR_NOT_READY:
            *text = "device not ready";
            break;
        default:
            return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}

EXPORT Status cuDeviceGetCount(int* count) {
    *count = 1;
    return CUDA_SUCCESS;
}

EXPORT Status cuDeviceGet(int* device, int ordinal) {
    *device = ordinal;
    return ordinal == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

EXPORT Status cuDeviceGetName(char* name, int capacity, int) {
    snprintf(name, capacity, "simulated %s (on the CPU)", settings.chip.architecture);
    return CUDA_SUCCESS;
}

EXPORT Status cuDeviceGetAttribute(int* value, int attribute, int) {
    switch (attribute) {
        case MULTIPROCESSOR_COUNT:
            *value = settings.chip.multiprocessors;
            break;
        case COMPUTE_CAPABILITY_MAJOR:
            *value = settings.chip.major;
            break;
        case COMPUTE_CAPABILITY_MINOR:
            *value = settings.chip.minor;
            break;
        case MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
            *value = settings.chip.shared_limit;
            break;
        default:
            fault("not simulated", nullptr, "device attribute %d", attribute);
    }
    return CUDA_SUCCESS;
}

EXPORT Status cuDevicePrimaryCtxRetain(void** context, int) {
    ++retained;
    *context = &retained;
    return CUDA_SUCCESS;
}

EXPORT Status cuDevicePrimaryCtxRelease_v2(int) {
    if (--retained < 0) fault("no context", nullptr, "released more often than retained");
    return CUDA_SUCCESS;
}

EXPORT Status cuCtxGetDevice(int* device) {
    Call call;
    *device = 0;
    return CUDA_SUCCESS;
}

EXPORT Status cuCtxSetCurrent(void* context) {
    current_context = context;
    return CUDA_SUCCESS;
}

}  // namespace sim
