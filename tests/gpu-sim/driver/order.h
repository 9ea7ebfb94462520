// The order that CUDA promises between streams, and the check that no two operations outside that
// order touch the same byte, at least one of them writing it.
//
// Work runs here when it is queued, so a missing wait changes no result. It is found from vector
// clocks instead: each stream, each event and the host knows how far it comes after every stream.
#pragma once

#include <stdint.h>

#include <vector>

#include "machine/footprint.h"

namespace sim {

// Lives as long as the process, because its work may outlast its handle.
struct Stream;

// For each stream, a count of its actions from the first on.
class Clock {
public:
    uint64_t operator[](size_t stream) const { return stream < counts.size() ? counts[stream] : 0; }
    void advance(size_t stream);
    void join(const Clock& other);
    bool covers(const Clock& other) const;

private:
    std::vector<uint64_t> counts;
};

Stream* create_stream(bool non_blocking);

// Handles 0 and 1 stand for the legacy default stream, and 2 for the calling thread's own.
Stream& stream_of(void* handle);

// Queues an action that touches no memory. It follows `awaited`, besides what any action on this
// stream follows. Returns the clock of its end.
Clock queue_action(Stream& stream, const Clock& awaited = {});

// Queues a launch, a copy or a product, and faults if it races with one on another stream. `name`
// must last for ever.
Clock queue_operation(Stream& stream, const char* name, Footprint footprint);

// The end of what has been queued on one stream, or on all of them.
const Clock& end_of(const Stream& stream);
Clock end_of_all_streams();

// All host threads count as one, since the simulator cannot see how they wait for each other.
void note_host_wait(const Clock& clock);
bool host_has_waited_for(const Clock& clock);

}  // namespace sim
