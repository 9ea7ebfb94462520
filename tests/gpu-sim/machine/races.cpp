#include "machine/races.h"

#include <stdio.h>

#include "machine/checker.h"
#include "machine/fault.h"
#include "machine/memory.h"
#include "machine/scheduler.h"

namespace sim::races {

// When an access happened and who made it: time << 16 | warp << 8 | lane. Time moves on at every
// launch, block and barrier of either kind. A warp runs from one __syncthreads to the next without
// a break, so if time has moved since its own access, it has passed a barrier.
using Stamp = uint64_t;

// The last write, and one stamp that stands for all the reads since.
struct Cell {
    Stamp write, read;
};

namespace {

constexpr Stamp TICK = 1 << 16;
// All ones in a field stands for several warps or lanes.
constexpr Stamp WARP_FIELD = 0xff00, LANE_FIELD = 0x00ff;

Stamp now, launch_start, block_start, last_barrier;

// Handed out afresh in each launch, and never cleared: an old stamp is before everything.
constexpr size_t POOL_CELLS = size_t{1} << 32;
Cell* const pool = reinterpret_cast<Cell*>(reserve_pages(POOL_CELLS * sizeof(Cell)));
size_t pool_used;

// Gives a page its first cells of this launch, or narrower ones.
[[gnu::noinline]] void refine(Page& page, int cell_shift) {
    const size_t count = PAGE_BYTES >> cell_shift;
    if (pool_used + count > POOL_CELLS)
        fault("host limit", nullptr, "the launch touches too much memory");
    Cell* cells = pool + pool_used;
    pool_used += count;
    if (page.launch == launch_start) {
        for (size_t i = 0; i < count; ++i)
            cells[i] = page.cells[i >> (page.cell_shift - cell_shift)];
    }
    page = {launch_start, cells, cell_shift};
}

// Whether `earlier` is known to come before `mine`. Stamps before `horizon` belong to earlier
// launches, or to the shared memory of earlier blocks.
bool ordered(Stamp earlier, Stamp mine, Stamp horizon) {
    if (earlier < last_barrier) return earlier >= block_start || earlier < horizon;
    if ((earlier ^ mine) & WARP_FIELD) return false;
    return earlier < now || (earlier == mine && (mine & LANE_FIELD) != LANE_FIELD);
}

// One stamp for two reads that are not in order: a write must follow both to follow it.
Stamp merge(Stamp earlier, Stamp mine) {
    if (earlier < block_start) return earlier;
    return mine | LANE_FIELD | ((earlier ^ mine) & WARP_FIELD ? WARP_FIELD : 0);
}

[[noreturn]] void report(const Region& region, const Access& access, Stamp earlier,
                         const char* verb) {
    const int warp = (earlier & WARP_FIELD) >> 8, lane = earlier & LANE_FIELD;
    char other[64];
    if (earlier < block_start) {
        snprintf(other, sizeof other, "another block");
    } else if ((earlier & WARP_FIELD) == WARP_FIELD) {
        snprintf(other, sizeof other, "several warps");
    } else if (lane == LANE_FIELD) {
        snprintf(other, sizeof other, "several lanes of warp %d", warp);
    } else {
        snprintf(other, sizeof other, "thread %d", warp * WARP + lane);
    }
    const char* kind = earlier < block_start ? "race between blocks"
                       : region.shared       ? "race in shared memory"
                                             : "race in global memory";
    fault(kind, access.code, "%s, which %s %s with no barrier between", describe(region, access),
          other, verb);
}

}  // namespace

void start_launch() {
    launch_start = now += TICK;
    pool_used = 0;
}

void start_block() { block_start = last_barrier = now += TICK; }
void pass_barrier() { last_barrier = now += TICK; }
void pass_warp_barrier() { now += TICK; }

void record(Region& region, const Access& access) {
    const size_t offset = region.offset_of(access.address);
    const int shift = __builtin_ctzl(access.bytes);
    Page& page = region.pages[offset / PAGE_BYTES];
    if (page.launch != launch_start || page.cell_shift > shift) refine(page, shift);

    // The row that one lane names to ldmatrix is read by others.
    const Stamp lane = access.kind == Access::MATRIX_READ ? LANE_FIELD : running_lane();
    const Stamp mine = now | unsigned(running.thread) / WARP << 8 | lane;
    const Stamp horizon = region.shared ? block_start : launch_start;
    Cell* cell = page.cells + (offset % PAGE_BYTES >> page.cell_shift);
    for (Cell* end = cell + (access.bytes >> page.cell_shift); cell < end; ++cell) {
        if (!ordered(cell->write, mine, horizon)) report(region, access, cell->write, "wrote");
        const bool after_reads = ordered(cell->read, mine, horizon);
        if (access.kind == Access::WRITE) {
            if (!after_reads) report(region, access, cell->read, "read");
            cell->write = mine;
        } else {
            cell->read = after_reads ? mine : merge(cell->read, mine);
        }
    }
}

}  // namespace sim::races
