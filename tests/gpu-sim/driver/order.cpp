#include "driver/order.h"

#include <algorithm>
#include <deque>
#include <string>
#include <unordered_map>

#include "driver/api.h"
#include "machine/fault.h"
#include "machine/memory.h"
#include "machine/settings.h"

namespace sim {

struct Operation {
    const char* name;
    // Among the actions of its stream, from 1.
    uint64_t position;
    Footprint footprint;
};

struct Stream {
    size_t index;
    std::string name;
    // Whether it and the legacy stream wait for each other.
    bool blocking;
    bool used;
    Clock clock;
    // Those that the host has not waited for, the oldest first.
    std::deque<Operation> unfinished;
};

namespace {

// Never destroyed: buffers may be freed while the process exits. The first is the legacy stream.
auto& streams = *new std::deque<Stream>{{0, "the legacy stream", true}};
Clock& host = *new Clock;

Stream* add_stream(const char* kind, bool blocking) {
    const size_t index = streams.size();
    return &streams.emplace_back(Stream{index, kind + std::to_string(index), blocking});
}

// Faults if these two accesses to one page share a byte.
void require_apart(const Stream& stream, const char* name, const TouchedPage& page, bool writes,
                   const Stream& other, const char* other_name, const TouchedPage& other_page,
                   bool other_writes) {
    const ByteSet& bytes = writes ? page.written : page.read;
    const size_t shared = bytes.first_shared(other_writes ? other_page.written : other_page.read);
    if (shared == races::PAGE_BYTES) return;
    const Region& region = *region_near(page.start);
    fault("race between streams", nullptr,
          "%s on %s %s offset %td of an allocation of %zu bytes, which %s on %s %s with no wait "
          "between",
          name, stream.name.c_str(), writes ? "writes" : "reads",
          region.offset_of(page.start + shared), region.size, other_name, other.name.c_str(),
          other_writes ? "wrote" : "read");
}

void check_races(const Stream& stream, const char* name, const Footprint& footprint) {
    // Filled only when some operation is out of order with this one, which is rare.
    std::unordered_map<const char*, const TouchedPage*> pages;
    for (const Stream& other : streams) {
        for (auto earlier = other.unfinished.rbegin();
             earlier != other.unfinished.rend() && earlier->position > stream.clock[other.index];
             ++earlier) {
            if (pages.empty()) {
                for (const TouchedPage& page : footprint) pages[page.start] = &page;
            }
            for (const TouchedPage& theirs : earlier->footprint) {
                const auto mine = pages.find(theirs.start);
                if (mine == pages.end()) continue;
                for (const auto& [writes, other_writes] :
                     {std::pair{false, true}, {true, true}, {true, false}}) {
                    require_apart(stream, name, *mine->second, writes, other, earlier->name, theirs,
                                  other_writes);
                }
            }
        }
    }
}

}  // namespace

void Clock::advance(size_t stream) {
    counts.resize(std::max(counts.size(), stream + 1));
    ++counts[stream];
}

void Clock::join(const Clock& other) {
    counts.resize(std::max(counts.size(), other.counts.size()));
    for (size_t i = 0; i < counts.size(); ++i) counts[i] = std::max(counts[i], other[i]);
}

bool Clock::covers(const Clock& other) const {
    for (size_t i = 0; i < other.counts.size(); ++i) {
        if ((*this)[i] < other[i]) return false;
    }
    return true;
}

Stream* create_stream(bool non_blocking) {
    return add_stream(non_blocking ? "non-blocking stream " : "blocking stream ", !non_blocking);
}

Stream& stream_of(void* handle) {
    static thread_local Stream* own;
    const uintptr_t number = uintptr_t(handle);
    if (number == 2 && !own) own = add_stream("per-thread stream ", true);
    Stream& stream = number < 2 ? streams[0] : number == 2 ? *own : *static_cast<Stream*>(handle);
    if (!stream.used) ++counters.streams;
    stream.used = true;
    return stream;
}

Clock queue_action(Stream& stream, const Clock& awaited) {
    stream.clock.join(awaited);
    stream.clock.join(host);
    if (stream.index == 0) {
        for (const Stream& other : streams) {
            if (other.blocking) stream.clock.join(other.clock);
        }
    } else if (stream.blocking) {
        stream.clock.join(streams[0].clock);
    }
    stream.clock.advance(stream.index);
    return stream.clock;
}

Clock queue_operation(Stream& stream, const char* name, Footprint footprint) {
    queue_action(stream);
    if (settings.checks) {
        check_races(stream, name, footprint);
        stream.unfinished.push_back({name, stream.clock[stream.index], std::move(footprint)});
    }
    return stream.clock;
}

const Clock& end_of(const Stream& stream) { return stream.clock; }

Clock end_of_all_streams() {
    Clock end;
    for (const Stream& stream : streams) end.join(stream.clock);
    return end;
}

void note_host_wait(const Clock& clock) {
    host.join(clock);
    for (Stream& stream : streams) {
        auto& operations = stream.unfinished;
        while (!operations.empty() && operations.front().position <= host[stream.index]) {
            operations.pop_front();
        }
    }
}

bool host_has_waited_for(const Clock& clock) { return host.covers(clock); }

}  // namespace sim
