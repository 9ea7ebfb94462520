#include "machine/async_copy.h"

#include <string.h>

#include <vector>

#include "device/instructions.h"
#include "machine/checker.h"
#include "machine/scheduler.h"

namespace sim {
namespace {

struct Copy {
    char* to;
    char bytes[16];
    long group;
    const void* code;
};

struct Queue {
    std::vector<Copy> copies;
    // Also the number of the group that is open.
    long committed;
};

// Never destroyed: another host thread may be in a kernel when the process exits.
Queue* const queues = new Queue[MAX_THREADS]();

}  // namespace

void start_copy(void* shared, const void* global, bool valid) {
    Queue& queue = queues[running.thread];
    Copy copy{static_cast<char*>(shared), {}, queue.committed, __builtin_return_address(0)};
    check_copy_start(shared, global, valid, copy.code);
    if (valid) memcpy(copy.bytes, global, sizeof copy.bytes);
    queue.copies.push_back(copy);
}

void commit_copies() { ++queues[running.thread].committed; }

void wait_for_copies(int groups_left) {
    Queue& queue = queues[running.thread];
    auto copy = queue.copies.begin();
    for (; copy != queue.copies.end() && copy->group < queue.committed - groups_left; ++copy) {
        check_copy_landing(copy->to, copy->code);
        memcpy(copy->to, copy->bytes, sizeof copy->bytes);
    }
    queue.copies.erase(queue.copies.begin(), copy);
}

void forget_copies() { queues[running.thread].copies.clear(); }

bool copy_in_flight(const void* shared) {
    for (int thread = 0; thread < MAX_THREADS; ++thread) {
        for (const Copy& copy : queues[thread].copies) {
            if (size_t(static_cast<const char*>(shared) - copy.to) < sizeof copy.bytes) return true;
        }
    }
    return false;
}

}  // namespace sim
