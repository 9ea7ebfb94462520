// Memory, copies, streams and events.
//
// The device's side of everything happens at once. The host's side of a copy through pinned memory
// happens as late as it may, at the wait that covers it: only then does a download arrive, and
// until then an upload's source must stay as it was.
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "driver/api.h"
#include "machine/fault.h"
#include "machine/memory.h"
#include "machine/settings.h"

namespace sim {
namespace {

constexpr unsigned CU_EVENT_DISABLE_TIMING = 2;
constexpr int CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9;

struct Pinned {
    size_t size;
    int copies_in_flight;
};

// By address. Never destroyed: buffers may be freed while the process exits.
auto& pinned_blocks = *new std::map<const char*, Pinned>;

struct Copy {
    uint64_t position;
    bool download;
    char* host;
    Pinned* block;
    std::vector<char> bytes;
};

struct Queue {
    std::deque<Copy> copies;
    // Copies and events are numbered from 1. The host has waited for those up to `reached`.
    uint64_t queued, reached;
    bool used;
};

// Shared with its events, which may outlive it.
using Stream = std::shared_ptr<Queue>;

struct Event {
    bool timing;
    // Null until it is recorded.
    Stream stream;
    uint64_t position;
    double milliseconds;
};

// Handles 0 and 1 stand for the legacy default stream, and 2 for the calling thread's own.
Stream& stream_of(void* handle) {
    static auto& legacy = *new Stream(new Queue());
    static thread_local auto& own = *new Stream(new Queue());
    const uintptr_t number = uintptr_t(handle);
    Stream& stream = number < 2 ? legacy : number == 2 ? own : *static_cast<Stream*>(handle);
    if (!stream->used) ++counters.streams;
    stream->used = true;
    return stream;
}

Queue& queue_of(void* handle) { return *stream_of(handle); }

// The pinned block that a copy goes through, or null for pageable memory.
Pinned* pinned_at(const char* host, size_t bytes) {
    auto after = pinned_blocks.upper_bound(host);
    if (after == pinned_blocks.begin()) return nullptr;
    auto& [base, block] = *--after;
    if (host >= base + block.size) return nullptr;
    if (host + bytes > base + block.size)
        fault("out of bounds", nullptr, "a copy overruns pinned memory");
    return &block;
}

void defer(Queue& queue, bool download, char* host, Pinned* block, const char* from, size_t bytes) {
    ++block->copies_in_flight;
    queue.copies.push_back({++queue.queued, download, host, block, {from, from + bytes}});
}

void wait_until(Queue& queue, uint64_t position) {
    ++counters.synchronizations;
    for (; !queue.copies.empty() && queue.copies.front().position <= position;
         queue.copies.pop_front()) {
        const Copy& copy = queue.copies.front();
        if (copy.download) {
            memcpy(copy.host, copy.bytes.data(), copy.bytes.size());
        } else if (memcmp(copy.host, copy.bytes.data(), copy.bytes.size()) != 0) {
            fault("copy in flight", nullptr,
                  "the source of an upload of %zu bytes changed before a wait", copy.bytes.size());
        }
        --copy.block->copies_in_flight;
    }
    if (position > queue.reached) queue.reached = position;
}

}  // namespace

void use_stream(void* handle) { stream_of(handle); }

EXPORT Status cuMemGetInfo_v2(size_t* free, size_t* total) {
    Call call;
    *total = settings.memory;
    *free = settings.memory - allocated_bytes();
    return CUDA_SUCCESS;
}

EXPORT Status cuMemAlloc_v2(void** address, size_t bytes) {
    Call call;
    if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
    ++counters.allocations;
    *address = allocate(bytes);
    return *address ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

EXPORT Status cuMemFree_v2(void* address) {
    Call call;
    release(address);
    return CUDA_SUCCESS;
}

EXPORT Status cuMemHostAlloc(void** address, size_t bytes, unsigned /* flags */) {
    Call call;
    if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
    ++counters.allocations;
    if (posix_memalign(address, 256, bytes) != 0) return CUDA_ERROR_OUT_OF_MEMORY;
    pinned_blocks[static_cast<char*>(*address)] = {bytes, 0};
    return CUDA_SUCCESS;
}

EXPORT Status cuMemFreeHost(char* address) {
    Call call;
    const auto block = pinned_blocks.find(address);
    if (block == pinned_blocks.end())
        fault("invalid address", nullptr, "%p is not pinned", address);
    if (block->second.copies_in_flight)
        fault("copy in flight", nullptr, "pinned memory freed before a wait");
    pinned_blocks.erase(block);
    free(address);
    return CUDA_SUCCESS;
}

// From pageable memory, the driver has taken its own copy by the time it returns.
EXPORT Status cuMemcpyHtoDAsync_v2(char* device, char* host, size_t bytes, Stream* stream) {
    Call call;
    ++counters.uploads;
    counters.upload_bytes += bytes;
    check_bulk_write(device, bytes, "an upload");
    memcpy(device, host, bytes);
    use_stream(stream);
    if (Pinned* block = pinned_at(host, bytes))
        defer(queue_of(stream), false, host, block, host, bytes);
    return CUDA_SUCCESS;
}

// Into pageable memory the driver waits for the stream, and that counts as a synchronisation.
EXPORT Status cuMemcpyDtoHAsync_v2(char* host, const char* device, size_t bytes, Stream* stream) {
    Call call;
    ++counters.downloads;
    counters.download_bytes += bytes;
    check_bulk_read(device, bytes, "a download");
    Queue& queue = queue_of(stream);
    if (Pinned* block = pinned_at(host, bytes)) {
        defer(queue, true, host, block, device, bytes);
        // NaN in every floating-point type, for whoever reads too early.
        memset(host, 0xff, bytes);
    } else {
        wait_until(queue, queue.queued);
        memcpy(host, device, bytes);
    }
    return CUDA_SUCCESS;
}

EXPORT Status cuMemcpyDtoDAsync_v2(char* to, const char* from, size_t bytes, Stream* stream) {
    Call call;
    use_stream(stream);
    copy_to_start(to, from, bytes);
    return CUDA_SUCCESS;
}

EXPORT Status cuPointerGetAttribute(int* ordinal, int attribute, const void* address) {
    Call call;
    if (attribute != CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
        fault("not simulated", nullptr, "pointer attribute %d", attribute);
    const Region* region = region_near(address);
    if (!region || region->shared || !region->holds(address, 1)) return CUDA_ERROR_INVALID_VALUE;
    *ordinal = 0;
    return CUDA_SUCCESS;
}

// It is counted, but delivers no copy: whoever needs one waits for its stream or for an event.
EXPORT Status cuCtxSynchronize() {
    Call call;
    ++counters.synchronizations;
    return CUDA_SUCCESS;
}

EXPORT Status cuStreamCreate(Stream** stream, unsigned /* flags */) {
    Call call;
    *stream = new Stream(new Queue());
    return CUDA_SUCCESS;
}

EXPORT Status cuStreamDestroy_v2(Stream* stream) {
    Call call;
    delete stream;
    return CUDA_SUCCESS;
}

EXPORT Status cuStreamSynchronize(Stream* stream) {
    Call call;
    wait_until(queue_of(stream), queue_of(stream).queued);
    return CUDA_SUCCESS;
}

EXPORT Status cuEventCreate(Event** event, unsigned flags) {
    Call call;
    *event = new Event{!(flags & CU_EVENT_DISABLE_TIMING), nullptr, 0, 0};
    return CUDA_SUCCESS;
}

EXPORT Status cuEventDestroy_v2(Event* event) {
    Call call;
    delete event;
    return CUDA_SUCCESS;
}

EXPORT Status cuEventRecord(Event* event, Stream* stream) {
    Call call;
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    event->position = ++queue_of(stream).queued;
    event->stream = stream_of(stream);
    event->milliseconds = now.tv_sec * 1e3 + now.tv_nsec / 1e6;
    return CUDA_SUCCESS;
}

EXPORT Status cuEventSynchronize(Event* event) {
    Call call;
    if (event->stream) wait_until(*event->stream, event->position);
    return CUDA_SUCCESS;
}

// The host's time, which says nothing of a GPU's.
EXPORT Status cuEventElapsedTime(float* milliseconds, Event* start, Event* end) {
    Call call;
    for (const Event* event : {start, end}) {
        if (!event->timing || !event->stream) return CUDA_ERROR_INVALID_HANDLE;
        if (event->position > event->stream->reached) return CUDA_ERROR_NOT_READY;
    }
    *milliseconds = end->milliseconds - start->milliseconds;
    return CUDA_SUCCESS;
}

EXPORT Status cuEventElapsedTime_v2(float* milliseconds, Event* start, Event* end) {
    return cuEventElapsedTime(milliseconds, start, end);
}

}  // namespace sim
