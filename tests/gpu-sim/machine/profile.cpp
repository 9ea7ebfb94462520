// Lanes run one after another here, so a warp's request has to be put together again: it is the
// n-th access that each lane makes from one place in the code since the lanes last met.
#include "machine/profile.h"

#include <stdio.h>

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "machine/fault.h"

namespace sim {
namespace {

constexpr int BANKS = 32, BANK_BYTES = 4, SECTOR_BYTES = 32;

struct Request {
    // Zero for a lane that takes no part.
    uintptr_t addresses[WARP];
};

struct Cost {
    unsigned long actual, ideal;

    void operator+=(Cost other) { actual += other.actual, ideal += other.ideal; }
};

// One load or store in a kernel's code.
struct Instruction {
    const void* code;
    bool shared;
    size_t bytes;
    Access::Kind kind;

    bool operator<(const Instruction& other) const {
        return std::tie(code, shared, bytes, kind) <
               std::tie(other.code, other.shared, other.bytes, other.kind);
    }
};

struct Tally {
    Cost cost;
    // Of this round: the requests, and how many of them each lane has joined.
    std::vector<Request> requests;
    unsigned joined[WARP];
};

struct Profile {
    unsigned long launches;
    std::map<Instruction, Tally> instructions;
};

// Never destroyed, so that they outlive the report.
auto& profiles = *new std::map<std::string, Profile>;
auto& open_tallies = *new std::vector<std::pair<const Instruction, Tally>*>;
Profile* current;

// Keeps the distinct values of address / unit among some lanes, and returns how many there are.
int distinct(const uintptr_t* addresses, int lanes, size_t unit, uintptr_t (&units)[WARP]) {
    int count = 0;
    for (int lane = 0; lane < lanes; ++lane) {
        if (addresses[lane]) units[count++] = addresses[lane] / unit;
    }
    std::sort(units, units + count);
    return std::unique(units, units + count) - units;
}

Cost sectors(const Request& request, size_t bytes) {
    uintptr_t units[WARP];
    const size_t wanted = distinct(request.addresses, WARP, bytes, units) * bytes;
    const size_t touched = distinct(request.addresses, WARP, SECTOR_BYTES, units);
    return {touched, (wanted + SECTOR_BYTES - 1) / SECTOR_BYTES};
}

bool lanes_pair_up(const Request& request, int distance) {
    for (int lane = 0; lane < WARP; ++lane) {
        const uintptr_t own = request.addresses[lane], other = request.addresses[lane ^ distance];
        if (own && other && own != other) return false;
    }
    return true;
}

// The warp is served in phases of 128 bytes: whole, by halves for 8-byte accesses, by quarters for
// 16-byte ones and ldmatrix. A load in which lanes share addresses with their neighbours one or
// two away has half as many. A phase takes as many wavefronts as its busiest bank has words.
Cost wavefronts(const Request& request, const Instruction& instruction) {
    const size_t width = std::max<size_t>(instruction.bytes, BANK_BYTES);
    const int bank_groups = BANKS * BANK_BYTES / width;
    int lanes = bank_groups;
    if (lanes < WARP && instruction.kind == Access::READ &&
        (lanes_pair_up(request, 1) || lanes_pair_up(request, 2))) {
        lanes *= 2;
    }
    Cost cost{};
    for (int first = 0; first < WARP; first += lanes) {
        uintptr_t units[WARP];
        unsigned long load[BANKS] = {};
        const int count = distinct(request.addresses + first, lanes, width, units);
        for (int i = 0; i < count; ++i) ++load[units[i] % bank_groups];
        cost += {*std::max_element(load, load + BANKS), count > 0};
    }
    return cost;
}

void write_kernel(FILE* file, const std::string& name, const Profile& profile) {
    Cost shared{}, global{};
    // Unrolling gives one line of source many instructions.
    std::map<std::string, Cost> wasteful;
    for (const auto& [instruction, tally] : profile.instructions) {
        (instruction.shared ? shared : global) += tally.cost;
        if (tally.cost.actual == tally.cost.ideal) continue;
        const std::string space = instruction.shared ? "shared " : "global ";
        const char* verb = instruction.kind == Access::WRITE ? "write at " : "read at ";
        wasteful[space + verb + source_of(instruction.code)] += tally.cost;
    }
    fprintf(file, "%s: launches %lu, wavefronts %lu (ideal %lu), sectors %lu (ideal %lu)\n",
            name.c_str(), profile.launches, shared.actual, shared.ideal, global.actual,
            global.ideal);
    for (const auto& [place, cost] : wasteful) {
        fprintf(file, "    %s: %lu (ideal %lu)\n", place.c_str(), cost.actual, cost.ideal);
    }
}

[[gnu::destructor]] void write_report() {
    if (!settings.profile) return;
    FILE* file = fopen(settings.profile, "w");
    if (!file) fault("host limit", nullptr, "cannot write %s: %m", settings.profile);
    for (const auto& [name, profile] : profiles) write_kernel(file, name, profile);
    fclose(file);
}

}  // namespace

void profile_launch(const Kernel& kernel) {
    current = &profiles[kernel.name];
    ++current->launches;
}

void profile_access(const Access& access, bool shared) {
    const Instruction instruction{access.code, shared, access.bytes, access.kind};
    auto& entry = *current->instructions.try_emplace(instruction).first;
    Tally& tally = entry.second;
    if (tally.requests.empty()) open_tallies.push_back(&entry);
    const unsigned turn = tally.joined[running_lane()]++;
    if (turn == tally.requests.size()) tally.requests.emplace_back();
    tally.requests[turn].addresses[running_lane()] = uintptr_t(access.address);
}

void profile_round() {
    for (auto* entry : open_tallies) {
        auto& [instruction, tally] = *entry;
        for (const Request& request : tally.requests) {
            tally.cost += instruction.shared ? wavefronts(request, instruction)
                                             : sectors(request, instruction.bytes);
        }
        tally.requests.clear();
        std::fill_n(tally.joined, WARP, 0);
    }
    open_tallies.clear();
}

}  // namespace sim
