// A warp runs in rounds. In a round each live lane runs until it waits or exits, and hands over
// to the next; after the last, the scheduler looks at where they all are.
#include "machine/scheduler.h"

#include <string.h>
#include <sys/mman.h>

#include "device/instructions.h"
#include "machine/async_copy.h"
#include "machine/axes.h"
#include "machine/fault.h"
#include "machine/fiber.h"
#include "machine/memory.h"
#include "machine/profile.h"
#include "machine/races.h"
#include "machine/settings.h"

namespace sim {

uint3 thread_index, block_index, block_size, grid_size;
Running running;

namespace {

constexpr size_t STACK_BYTES = 256 << 10;
constexpr size_t GUARD_BYTES = 64 << 10;

struct Thread {
    Fiber fiber;
    uint3 index;
    bool exited;
    Site site;
    // What it waits for; null at a barrier.
    void (*collective)();
};

Thread threads[MAX_THREADS];
int thread_count, prepared_count;
Fiber scheduler;
const char* kernel_arguments;

// The first live thread in [from, end), or end.
int next_live(int from, int end) {
    while (from < end && threads[from].exited) ++from;
    return from;
}

int end_of_warp(int thread) {
    const int end = (thread | (WARP - 1)) + 1;
    return end < thread_count ? end : thread_count;
}

[[gnu::always_inline]] inline void resume(Fiber& from, int thread) {
    running.thread = thread;
    thread_index = threads[thread].index;
    from.switch_to(threads[thread].fiber);
}

[[gnu::always_inline]] inline void hand_over() {
    Fiber& self = threads[running.thread].fiber;
    const int end = end_of_warp(running.thread), next = next_live(running.thread + 1, end);
    next < end ? resume(self, next) : self.switch_to(scheduler);
}

// A fiber serves the same thread of every block of every launch.
[[noreturn]] void thread_body() {
    for (;;) {
        running.kernel->call(running.kernel->entry, kernel_arguments);
        threads[running.thread].exited = true;
        forget_copies();
        hand_over();
    }
}

void prepare_fibers() {
    static char* const stacks = reserve_pages(MAX_THREADS * STACK_BYTES);
    running.stacks = stacks;
    running.stack_bytes = MAX_THREADS * STACK_BYTES;
    for (; prepared_count < thread_count; ++prepared_count) {
        char* stack = stacks + prepared_count * STACK_BYTES;
        mprotect(stack, GUARD_BYTES, PROT_NONE);
        // Staggered, or the tops of all stacks would compete for the same cache sets.
        const size_t stagger = prepared_count % 64 * 7 * 64;
        threads[prepared_count].fiber.prepare(stack + GUARD_BYTES,
                                              STACK_BYTES - GUARD_BYTES - stagger, thread_body);
    }
}

bool together(const Thread& a, const Thread& b) {
    return a.collective == b.collective && a.site.line == b.site.line &&
           (a.site.file == b.site.file || strcmp(a.site.file, b.site.file) == 0);
}

[[noreturn]] void report_apart(const char* kind, int waiting, int other) {
    running.thread = waiting;
    const Site here = threads[waiting].site, there = threads[other].site;
    if (other >= thread_count || threads[other].exited) {
        fault(kind, nullptr, "waiting at %s:%d for thread %d, which %s", here.file, here.line,
              other, other >= thread_count ? "the block does not have" : "has exited");
    }
    fault(kind, nullptr, "waiting at %s:%d while thread %d waits at %s:%d", here.file, here.line,
          other, there.file, there.line);
}

// Runs a warp until each lane is at a barrier or has exited.
void run_warp(int first) {
    const int end = end_of_warp(first);
    for (int lane; (lane = next_live(first, end)) < end;) {
        resume(scheduler, lane);
        if (settings.profile) profile_round();

        while (lane < end && (threads[lane].exited || !threads[lane].collective)) ++lane;
        if (lane == end) return;
        for (int other = first; other < first + WARP; ++other) {
            if (other >= end || threads[other].exited || !together(threads[lane], threads[other])) {
                report_apart("missing lane", lane, other);
            }
        }
        threads[lane].collective();
    }
}

void run_block(size_t shared) {
    reset_shared_memory(shared);
    races::start_block();
    for (int thread = 0; thread < thread_count; ++thread) threads[thread].exited = false;
    for (;;) {
        for (int first = 0; first < thread_count; first += WARP) run_warp(first);
        const int waiting = next_live(0, thread_count);
        if (waiting == thread_count) return;
        for (int other = waiting + 1; other < thread_count; ++other) {
            if (!threads[other].exited && !together(threads[waiting], threads[other])) {
                report_apart("divergent barrier", waiting, other);
            }
        }
        races::pass_barrier();
    }
}

}  // namespace

void run_grid(const Kernel& kernel, uint3 grid, uint3 block, size_t shared, const char* arguments) {
    grid_size = grid;
    block_size = block;
    kernel_arguments = arguments;
    thread_count = block.x * block.y * block.z;
    for (unsigned i = 0; i < unsigned(thread_count); ++i) {
        threads[i].index = {i % block.x, i / block.x % block.y, i / block.x / block.y};
    }
    prepare_fibers();
    races::start_launch();
    running.kernel = &kernel;
    if (settings.profile) profile_launch(kernel);
    if (settings.coverage) note_grid(kernel, grid);
    for (block_index.z = 0; block_index.z < grid.z; ++block_index.z) {
        for (block_index.y = 0; block_index.y < grid.y; ++block_index.y) {
            for (block_index.x = 0; block_index.x < grid.x; ++block_index.x) run_block(shared);
        }
    }
    running.kernel = nullptr;
}

void meet_warp(Site site, void (*collective)()) {
    threads[running.thread].site = site;
    threads[running.thread].collective = collective;
    hand_over();
}

void sync_threads(Site site) { meet_warp(site, nullptr); }

}  // namespace sim
