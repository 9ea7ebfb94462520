// matrix_entropy of long spans, from the block tridiagonal core that long_band.cu leaves: the
// integral of src/backend/long.rs, over log det(I + G/t) at each node t.
#include "long.cuh"

namespace long_spans {

// These equal the constants of the same names in src/backend/long.rs.
constexpr int NODES = 48;
constexpr double REACH_BELOW = 26, REACH_ABOVE = 12;

// A member's part of the integral.
struct Integrand {
    double trace, of_corner[NODES];
};

// What a job keeps in its spare tiles. Each member's part follows it.
struct Integral {
    // The lowest node and the step between nodes, in log t.
    double lowest, step;
    double of_core[NODES];

    static __device__ __forceinline__ Integral& of(const Job& job) {
        return *reinterpret_cast<Integral*>(job.spare(0).values);
    }
    __device__ __forceinline__ Integrand& member(int index) {
        return reinterpret_cast<Integrand*>(this + 1)[index];
    }
    __device__ __forceinline__ double shift(int node) const { return exp(lowest + node * step); }
};

// A tile of the border has at most 32 members, and brings two spare tiles.
static_assert(sizeof(Integral) + TILE * sizeof(Integrand) <= 2 * TILE_LEN * sizeof(double));

// One block of one warp: a job's traces, and nodes that reach far enough for each finite one.
extern "C" __global__ void __launch_bounds__(WARP) entropy_nodes(Jobs jobs) {
    const Job job(jobs);
    Integral& integral = Integral::of(job);
    double shared = 0;
    for (uint32_t at = lane(); at < job.problem.shared.len; at += WARP) {
        shared += job.norms[job.problem.shared.start + at];
    }
    shared = warp_reduce(shared, Sum());

    double least = INFINITY, most = -INFINITY;
    for (uint32_t member = lane(); member < job.problem.members.len; member += WARP) {
        const Stretch own = job.members[member].own;
        double trace = shared;
        for (uint32_t at = 0; at < own.len; ++at) trace += job.norms[own.start + at];
        integral.member(member).trace = trace;
        const double size = log(trace);
        if (isfinite(size)) least = min(least, size), most = max(most, size);
    }
    const double lowest = warp_reduce(least, Min()) - REACH_BELOW;
    const double highest = warp_reduce(most, Max()) + REACH_ABOVE;
    if (lane() == 0) integral.lowest = lowest, integral.step = (highest - lowest) / (NODES - 1);
}

// One block: Cholesky of a job's matrix plus t I at one node, down the band, keeping only the
// pivots. Warp 0 has the band, and each other warp a row of tiles of the border. Shared memory: a
// tile for each warp, and one more.
extern "C" __global__ void __launch_bounds__(8 * WARP) shifted_log_dets(Jobs jobs) {
    const Job job(jobs);
    Integral& integral = Integral::of(job);
    const int node = blockIdx.y, row = job.core + warp() - 1;
    if (row >= job.side) return;
    const double shift = integral.shift(node);
    const bool has_band = warp() == 0;
    // `own` has this warp's tile of the factor's latest column, and `link` is that of warp 0.
    const Staged factor = Staged::at(0), link = Staged::at(1), own = Staged::at(1 + warp());

    double log_det = 0;
    Tile corner;
    if (!has_band) corner.read(job.tile(row, row));
    for (int step = 0; step < job.core; ++step) {
        const bool has_tile = !has_band || step + 1 < job.core;
        Tile next;
        next.read(job.tile(has_band ? step : row, step));
        if (step > 0) next.add_product<-1>(own, link);
        next.write(has_band ? factor : own);
        __syncthreads();
        if (has_band) {
            if (has_tile) copy(job.tile(step + 1, step), link);
            log_det += log1p(factorise(factor, shift) / shift);
        }
        __syncthreads();
        if (has_tile) solve(own, factor);
        __syncthreads();
        if (!has_band) corner.add_product<-1>(own, own);
    }

    if (has_band) {
        log_det = warp_reduce(log_det, Sum());
        if (lane() == 0) integral.of_core[node] = log_det;
        return;
    }
    const Place place = job.place_of(row);
    corner.write(own, job.is_wide() ? -shift : 1);
    log_det = place.scan(log1p(factorise(own, shift, place.first) / shift), Sum());
    if (place.is_last) integral.member(place.member).of_corner[node] = log_det;
}

// One block of one warp: one member's sum over the nodes.
extern "C" __global__ void __launch_bounds__(WARP) member_entropy(Jobs jobs, Measures* measures) {
    const Job job(jobs);
    if (blockIdx.y >= job.problem.members.len) return;
    Integral& integral = Integral::of(job);
    const Integrand& member = integral.member(blockIdx.y);
    const double trace = member.trace, step = integral.step;

    // A member with a larger trace than the others leaves out the nodes below its own reach.
    const double skipped = round((log(trace) - REACH_BELOW - integral.lowest) / step);
    const int first = int(min(max(skipped, 0.0), NODES - 2.0));
    // Below the nodes the values go on in a line, and above them they fall as 1/t^2.
    const double series = 1 / expm1(step), slope = series * (1 + series);
    double sum = 0;
    for (int node = first + lane(); node < NODES; node += WARP) {
        double weight = integral.shift(node) / trace;
        const double value = integral.of_core[node] + member.of_corner[node] - log1p(1 / weight);
        if (node == first) weight *= 1 + series + slope;
        if (node == first + 1) weight *= 1 - slope * exp(-step);
        if (node == NODES - 1) weight *= 1 + series;
        sum += weight * value;
    }
    const double entropy = step * warp_reduce(sum, Sum());
    if (lane() != 0) return;
    Measures& to = measures[job.layer * jobs.spans + job.members[blockIdx.y].span];
    to.entropy = isfinite(entropy) ? max(entropy, 0.0) : missing();
}

}  // namespace long_spans
