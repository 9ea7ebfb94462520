#include "machine/traffic.h"

#include <stdio.h>

#include <map>
#include <string>

#include "machine/fault.h"
#include "machine/settings.h"

namespace sim {
namespace {

struct Traffic {
    size_t launches, read, written;
};

// Never destroyed, so that it outlives the report.
auto& totals = *new std::map<std::string, Traffic>;

[[gnu::destructor]] void write_report() {
    if (!settings.traffic) return;
    FILE* file = fopen(settings.traffic, "w");
    if (!file) fault("host limit", nullptr, "cannot write %s: %m", settings.traffic);
    const char* separator = "";
    fputs("{", file);
    for (const auto& [name, total] : totals) {
        fprintf(file, "%s\n  \"%s\": {\"launches\": %zu, \"read\": %zu, \"written\": %zu}",
                separator, name.c_str(), total.launches, total.read, total.written);
        separator = ",";
    }
    fputs("\n}\n", file);
    fclose(file);
}

}  // namespace

void count_traffic(const char* name, const Footprint& footprint) {
    if (!settings.traffic) return;
    Traffic& total = totals[name];
    ++total.launches;
    for (const TouchedPage& page : footprint) {
        total.read += page.read.count();
        total.written += page.written.count();
    }
}

}  // namespace sim
