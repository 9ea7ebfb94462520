// Memory, copies, streams and events.
//
// The device's side of everything happens at once, and order.h checks that it could have happened
// later. The host's side of a copy through pinned memory happens as late as it may, at the wait
// that covers it: only then does a download arrive, and until then an upload's source must stay as
// it was.
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <list>
#include <map>
#include <vector>

#include "driver/api.h"
#include "driver/order.h"
#include "machine/fault.h"
#include "machine/memory.h"
#include "machine/settings.h"

namespace sim {
namespace {

constexpr unsigned CU_STREAM_NON_BLOCKING = 1, CU_EVENT_DISABLE_TIMING = 2;
constexpr int CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9;

struct Pinned {
    size_t size;
    int copies_in_flight;
};

// By address. Never destroyed: buffers may be freed while the process exits.
auto& pinned_blocks = *new std::map<const char*, Pinned>;

struct Copy {
    Clock end;
    bool download;
    char* host;
    Pinned* block;
    std::vector<char> bytes;
};

// The copies through pinned memory that the host has not waited for, in the order of the calls.
auto& copies = *new std::list<Copy>;

struct Event {
    bool timing, recorded;
    Clock clock;
    double milliseconds;
    // The launches that came before its record.
    size_t launches;
};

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

void defer(const Clock& end, bool download, char* host, Pinned* block, const char* from,
           size_t bytes) {
    ++block->copies_in_flight;
    copies.push_back({end, download, host, block, {from, from + bytes}});
}

void wait_until(const Clock& clock) {
    ++counters.synchronizations;
    note_host_wait(clock);
    copies.remove_if([](const Copy& copy) {
        if (!host_has_waited_for(copy.end)) return false;
        if (copy.download) {
            memcpy(copy.host, copy.bytes.data(), copy.bytes.size());
        } else if (memcmp(copy.host, copy.bytes.data(), copy.bytes.size()) != 0) {
            fault("copy in flight", nullptr,
                  "the source of an upload of %zu bytes changed before a wait", copy.bytes.size());
        }
        --copy.block->copies_in_flight;
        return true;
    });
}

}  // namespace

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
    start_footprint();
    check_bulk_write(device, bytes, "an upload");
    memcpy(device, host, bytes);
    const Clock end = queue_operation(stream_of(stream), "an upload", finish_footprint());
    if (Pinned* block = pinned_at(host, bytes)) defer(end, false, host, block, host, bytes);
    return CUDA_SUCCESS;
}

// Into pageable memory the driver waits for the stream, and that counts as a synchronisation.
EXPORT Status cuMemcpyDtoHAsync_v2(char* host, const char* device, size_t bytes, Stream* stream) {
    Call call;
    ++counters.downloads;
    counters.download_bytes += bytes;
    start_footprint();
    check_bulk_read(device, bytes, "a download");
    const Clock end = queue_operation(stream_of(stream), "a download", finish_footprint());
    if (Pinned* block = pinned_at(host, bytes)) {
        defer(end, true, host, block, device, bytes);
        // NaN in every floating-point type, for whoever reads too early.
        memset(host, 0xff, bytes);
    } else {
        wait_until(end);
        memcpy(host, device, bytes);
    }
    return CUDA_SUCCESS;
}

EXPORT Status cuMemcpyDtoDAsync_v2(char* to, const char* from, size_t bytes, Stream* stream) {
    Call call;
    start_footprint();
    copy_to_start(to, from, bytes);
    queue_operation(stream_of(stream), "a copy", finish_footprint());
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

EXPORT Status cuCtxSynchronize() {
    Call call;
    wait_until(end_of_all_streams());
    return CUDA_SUCCESS;
}

EXPORT Status cuStreamCreate(Stream** stream, unsigned flags) {
    Call call;
    *stream = create_stream(flags & CU_STREAM_NON_BLOCKING);
    return CUDA_SUCCESS;
}

// It does not wait for the stream's work.
EXPORT Status cuStreamDestroy_v2(Stream*) {
    Call call;
    return CUDA_SUCCESS;
}

EXPORT Status cuStreamSynchronize(Stream* stream) {
    Call call;
    wait_until(end_of(stream_of(stream)));
    return CUDA_SUCCESS;
}

// It waits for the event's latest record at the time of the call, or for nothing if there is none.
EXPORT Status cuStreamWaitEvent(Stream* stream, Event* event, unsigned /* flags */) {
    Call call;
    queue_action(stream_of(stream), event->clock);
    return CUDA_SUCCESS;
}

EXPORT Status cuEventCreate(Event** event, unsigned flags) {
    Call call;
    *event = new Event{!(flags & CU_EVENT_DISABLE_TIMING)};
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
    event->clock = queue_action(stream_of(stream));
    event->recorded = true;
    event->launches = counters.launches;
    event->milliseconds = now.tv_sec * 1e3 + now.tv_nsec / 1e6;
    return CUDA_SUCCESS;
}

EXPORT Status cuEventSynchronize(Event* event) {
    Call call;
    if (!event->recorded) return CUDA_SUCCESS;
    counters.overlapped_waits += counters.launches > event->launches;
    wait_until(event->clock);
    return CUDA_SUCCESS;
}

// The host's time, which says nothing of a GPU's.
EXPORT Status cuEventElapsedTime(float* milliseconds, Event* start, Event* end) {
    Call call;
    for (const Event* event : {start, end}) {
        if (!event->timing || !event->recorded) return CUDA_ERROR_INVALID_HANDLE;
        if (!host_has_waited_for(event->clock)) return CUDA_ERROR_NOT_READY;
    }
    *milliseconds = end->milliseconds - start->milliseconds;
    return CUDA_SUCCESS;
}

EXPORT Status cuEventElapsedTime_v2(float* milliseconds, Event* start, Event* end) {
    return cuEventElapsedTime(milliseconds, start, end);
}

}  // namespace sim
