// The instructions that a warp executes as one. Each lane leaves its operands in the open, the
// whole warp's result is computed once, and each lane takes its part. One set of arrays serves all
// warps, because no other warp runs meanwhile. Operands and results are kept apart, because lane 0
// leaves its next operands before lane 1 has taken its result.
//
// The layouts are those of the PTX manual's "Matrix Fragments" sections, with g for its groupID
// and t for its threadID_in_group.
#include <string.h>

#include "device/halves.h"
#include "device/instructions.h"
#include "machine/checker.h"
#include "machine/fault.h"
#include "machine/races.h"
#include "machine/scheduler.h"

namespace sim {
namespace {

void require_full(unsigned mask, Site site) {
    if (mask != ~0u) {
        fault("partial mask", nullptr, "%#x at %s:%d is not simulated", mask, site.file, site.line);
    }
}

}  // namespace

void sync_warp(unsigned mask, Site site) {
    require_full(mask, site);
    meet_warp(site, races::pass_warp_barrier);
}

uint64_t shuffle(unsigned mask, uint64_t value, int source_lane, Site site) {
    static uint64_t offered[WARP], shown[WARP];
    require_full(mask, site);
    offered[running_lane()] = value;
    meet_warp(site, [] { memcpy(shown, offered, sizeof shown); });
    return shown[source_lane];
}

unsigned ballot(unsigned mask, bool vote, Site site) {
    static unsigned votes, result;
    require_full(mask, site);
    votes |= unsigned{vote} << running_lane();
    meet_warp(site, [] { result = std::exchange(votes, 0); });
    return result;
}

float4 mma_m16n8k16(Half half, uint4 a, uint2 b, float4 c, Site site) {
    const auto unpack = [half](uint32_t pair, float& first, float& second) {
        first = half == Half::F16 ? from_f16(pair) : from_bf16(pair);
        second = half == Half::F16 ? from_f16(pair >> 16) : from_bf16(pair >> 16);
    };
    using Row = float __attribute__((vector_size(8 * sizeof(float))));
    static float A[16][16];
    alignas(Row) static float B[16][8], C[16][8], D[16][8];
    const int g = running_lane() / 4, t = running_lane() % 4;
    unpack(a.x, A[g][2 * t], A[g][2 * t + 1]);
    unpack(a.y, A[g + 8][2 * t], A[g + 8][2 * t + 1]);
    unpack(a.z, A[g][2 * t + 8], A[g][2 * t + 9]);
    unpack(a.w, A[g + 8][2 * t + 8], A[g + 8][2 * t + 9]);
    unpack(b.x, B[2 * t][g], B[2 * t + 1][g]);
    unpack(b.y, B[2 * t + 8][g], B[2 * t + 9][g]);
    C[g][2 * t] = c.x, C[g][2 * t + 1] = c.y, C[g + 8][2 * t] = c.z, C[g + 8][2 * t + 1] = c.w;
    meet_warp(site, [] {
        for (int row = 0; row < 16; ++row) {
            Row sums = {};
            for (int k = 0; k < 16; ++k) sums += A[row][k] * *reinterpret_cast<Row*>(B[k]);
            *reinterpret_cast<Row*>(D[row]) = sums + *reinterpret_cast<Row*>(C[row]);
        }
    });
    return {D[g][2 * t], D[g][2 * t + 1], D[g + 8][2 * t], D[g + 8][2 * t + 1]};
}

double2 mma_m8n8k4(double a, double b, double2 c, Site site) {
    static double A[8][4], B[4][8], C[8][8], D[8][8];
    const int g = running_lane() / 4, t = running_lane() % 4;
    A[g][t] = a;
    B[t][g] = b;
    C[g][2 * t] = c.x, C[g][2 * t + 1] = c.y;
    meet_warp(site, [] {
        for (int row = 0; row < 8; ++row) {
            for (int column = 0; column < 8; ++column) {
                double sum = C[row][column];
                for (int k = 0; k < 4; ++k) sum = __builtin_fma(A[row][k], B[k][column], sum);
                D[row][column] = sum;
            }
        }
    });
    return {D[g][2 * t], D[g][2 * t + 1]};
}

uint4 load_matrices(const void* row, bool transpose, Site site) {
    static uint16_t offered[WARP][8], rows[WARP][8];
    check_matrix_row(row, __builtin_return_address(0));
    memcpy(offered[running_lane()], row, sizeof offered[0]);
    meet_warp(site, [] { memcpy(rows, offered, sizeof rows); });
    const int g = running_lane() / 4, t = running_lane() % 4;
    const auto fragment = [&](int matrix) {
        const auto* M = rows + 8 * matrix;
        return transpose ? M[2 * t][g] | uint32_t{M[2 * t + 1][g]} << 16
                         : M[g][2 * t] | uint32_t{M[g][2 * t + 1]} << 16;
    };
    return {fragment(0), fragment(1), fragment(2), fragment(3)};
}

}  // namespace sim
