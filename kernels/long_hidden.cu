// hidden_score of long spans: right-looking Cholesky, a column of tiles a step, which stops after
// the core and so leaves each member's Schur complement in the corner. The core's pivots are kept
// in the spare tiles.
#include "long.cuh"

namespace long_spans {

// One warp: one tile under the diagonal. Every block factorises the diagonal tile for itself, which
// saves a launch. Shared memory: a tile for each warp, and one more.
extern "C" __global__ void __launch_bounds__(SQUARE_THREADS) cholesky_panel(Jobs jobs, int step) {
    const Job job(jobs);
    const int first_row = step + 1 + blockIdx.y * (SQUARE_THREADS / WARP), row = first_row + warp();
    if (!job.problem.factorised || step >= job.core || first_row >= job.side) return;

    const Staged factor = Staged::at(0), own = Staged::at(1 + warp());
    if (row < job.side) copy(job.tile(row, step), own);
    if (warp() == 0) {
        const uint32_t at = step * TILE + lane();
        const bool is_state = !job.is_wide() && at < job.problem.core;
        const double shift = is_state ? jobs.shift(job.norms[job.problem.shared.start + at]) : 1;
        copy(job.tile(step, step), factor);
        const double pivot = factorise(factor, shift) + shift;
        if (blockIdx.y == 0) job.spare(0).values[at] = pivot;
    }
    __syncthreads();
    if (row >= job.side) return;
    solve(own, factor);
    __syncwarp();
    copy(own, job.tile(row, step));
}

// One warp: one tile right of the panel.
extern "C" __global__ void __launch_bounds__(SQUARE_THREADS, 3)
    cholesky_update(Jobs jobs, int step) {
    const Job job(jobs);
    const int row = step + 1 + square_row(), column = step + 1 + square_column();
    if (!job.problem.factorised || step >= job.core || !job.has(row, column)) return;
    Tile tile;
    tile.read(job.tile(row, column));
    tile.add_product<-1>(job.tile(row, step), job.tile(column, step));
    tile.write(job.tile(row, column));
}

// One block of one warp: the members in one tile of the corner. Shared memory: a tile.
extern "C" __global__ void __launch_bounds__(WARP) member_hidden(Jobs jobs, Measures* measures) {
    const Job job(jobs);
    const int row = job.core + blockIdx.y;
    if (row >= job.side) return;
    const Place place = job.place_of(row);

    double log_det = missing(), least = 1;
    if (job.problem.factorised) {
        log_det = 0;
        for (uint32_t at = lane(); at < job.problem.shared.len; at += WARP) {
            const double norm = job.norms[job.problem.shared.start + at];
            const double pivot = at < job.problem.core ? job.spare(0).values[at] : 1;
            log_det += log(pivot) + (job.is_wide() ? log(jobs.shift(norm)) : 0);
            if (!job.is_wide()) least = min(least, pivot / (norm + jobs.shift(norm)));
        }
        Tile corner;
        corner.read(job.tile(row, row));
        corner.write(Staged::at(0), job.is_wide() ? -1 : 1);
        const double norm = job.norms[job.border_row(row)];
        const double shift = place.member < 0 ? 1 : jobs.shift(norm);
        const double pivot = factorise(Staged::at(0), shift, place.first) + shift;
        log_det = warp_reduce(log_det, Sum());
        log_det += place.scan(log(pivot), Sum());
        least = warp_reduce(least, Min());
        least = min(least, place.scan(pivot / (norm + shift), Min()));
    }
    if (!place.is_last) return;
    const Member member = job.members[place.member];
    const bool exists = !member.singular && isfinite(log_det);
    Measures& to = measures[job.layer * jobs.spans + member.span];
    to.hidden = exists ? log_det / (job.problem.shared.len + member.own.len) : missing();
    to.pivot = exists ? least : 1;
}

}  // namespace long_spans
