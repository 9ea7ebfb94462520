// The one device and its primary context. Any other handle can be made current too, and stands for
// a context of someone else's, in which no call may be made.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include <atomic>
#include <vector>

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
// The last is the current one.
thread_local std::vector<void*> contexts;

void* current_context() { return contexts.empty() ? nullptr : contexts.back(); }

struct Description {
    Status status;
    const char *name, *text;
};

#define DESCRIBE(status, text) {status, #status, text}
constexpr Description DESCRIPTIONS[] = {
    DESCRIBE(CUDA_SUCCESS, "no error"),
    DESCRIBE(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
    DESCRIBE(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    DESCRIBE(CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal"),
    DESCRIBE(CUDA_ERROR_INVALID_HANDLE, "invalid resource handle"),
    DESCRIBE(CUDA_ERROR_NOT_FOUND, "named symbol not found"),
    DESCRIBE(CUDA_ERROR_NOT_READY, "device not ready"),
};

Status describe(Status status, const char* Description::*part, const char** answer) {
    for (const Description& description : DESCRIPTIONS) {
        if (description.status != status) continue;
        *answer = description.*part;
        return CUDA_SUCCESS;
    }
    return CUDA_ERROR_INVALID_VALUE;
}

}  // namespace

Call::Call(const char* function) {
    pthread_mutex_lock(&machine);
    if (current_context() != &retained || retained == 0) {
        fault("no context", nullptr, "%s on a thread that has no live context", function);
    }
}

Call::~Call() { pthread_mutex_unlock(&machine); }

EXPORT Status cuInit(unsigned) { return CUDA_SUCCESS; }

EXPORT Status cuDriverGetVersion(int* version) {
    const char* asked = getenv("GPU_SIM_DRIVER");
    *version = asked ? atoi(asked) : 12040;
    return CUDA_SUCCESS;
}

EXPORT Status cuGetErrorName(Status status, const char** name) {
    return describe(status, &Description::name, name);
}

EXPORT Status cuGetErrorString(Status status, const char** text) {
    return describe(status, &Description::text, text);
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

EXPORT Status cuCtxGetCurrent(void** context) {
    *context = current_context();
    return CUDA_SUCCESS;
}

// It replaces the top of the thread's stack, and null only takes that off.
EXPORT Status cuCtxSetCurrent(void* context) {
    if (!contexts.empty()) contexts.pop_back();
    if (context) contexts.push_back(context);
    return CUDA_SUCCESS;
}

EXPORT Status cuCtxPushCurrent_v2(void* context) {
    contexts.push_back(context);
    return CUDA_SUCCESS;
}

EXPORT Status cuCtxPopCurrent_v2(void** context) {
    if (contexts.empty()) fault("no context", nullptr, "popped more often than pushed");
    *context = contexts.back();
    contexts.pop_back();
    return CUDA_SUCCESS;
}

}  // namespace sim
