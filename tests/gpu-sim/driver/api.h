// What the stand-ins for the driver's and cuBLAS's functions share. Names and numbers are those of
// NVIDIA's cuda.h.
//
// What a correct program can meet (no memory, no such device) is an error code. What only a wrong
// program can meet is a fault, so that no caller can overlook it.
#pragma once

#include <stddef.h>

#define EXPORT extern "C" [[gnu::visibility("default")]]

namespace sim {

enum Status {
    CUDA_SUCCESS = 0,
    CUDA_ERROR_INVALID_VALUE = 1,
    CUDA_ERROR_OUT_OF_MEMORY = 2,
    CUDA_ERROR_INVALID_DEVICE = 101,
    CUDA_ERROR_INVALID_HANDLE = 400,
    CUDA_ERROR_NOT_FOUND = 500,
    CUDA_ERROR_NOT_READY = 600,
};

// Held by every function that needs a context: checks that the calling thread has one, and keeps
// other threads out of the machine.
class Call {
public:
    explicit Call(const char* function = __builtin_FUNCTION());
    Call(const Call&) = delete;
    ~Call();
};

// Written to GPU_SIM_COUNTERS at exit.
extern struct Counters {
    size_t uploads, upload_bytes, downloads, download_bytes;
    size_t synchronizations, allocations, launches, products;
    // Waits for an event behind which a kernel was already queued, so that a GPU would not idle.
    size_t overlapped_waits;
    // Those that were given work.
    size_t streams;
} counters;

}  // namespace sim
