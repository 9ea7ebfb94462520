#include "machine/axes.h"

#include <stdio.h>

#include <map>
#include <string>

#include "device/instructions.h"
#include "machine/fault.h"
#include "machine/scheduler.h"
#include "machine/settings.h"

namespace sim {
namespace {

constexpr char NAMES[] = "xyz";

struct Axis {
    bool read, above_one;
};

// Never destroyed, so that they outlive the report.
auto& kernels = *new std::map<std::string, Axis[3]>;
Axis* current;

// Appends a line for each fact, since several processes may share the directory.
[[gnu::destructor]] void write_report() {
    if (!settings.coverage) return;
    const std::string path = std::string(settings.coverage) + "/axes";
    FILE* file = fopen(path.c_str(), "a");
    if (!file) fault("host limit", nullptr, "cannot write %s: %m", path.c_str());
    setlinebuf(file);
    for (const auto& [name, axes] : kernels) {
        for (int i = 0; i < 3; ++i) {
            if (axes[i].read) fprintf(file, "%s read %c\n", name.c_str(), NAMES[i]);
            if (axes[i].above_one) fprintf(file, "%s above-one %c\n", name.c_str(), NAMES[i]);
        }
    }
    fclose(file);
}

unsigned along(uint3 vector, int axis) {
    return axis == 0 ? vector.x : axis == 1 ? vector.y : vector.z;
}

}  // namespace

void note_grid(const Kernel& kernel, uint3 grid) {
    current = kernels[kernel.name];
    for (int i = 0; i < 3; ++i) current[i].above_one |= along(grid, i) > 1;
}

unsigned read_block_index(char axis) {
    current[axis - 'x'].read = true;
    return along(block_index, axis - 'x');
}

}  // namespace sim
