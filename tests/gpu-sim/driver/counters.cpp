// The count of what the host asked of the device, as one JSON object.
#include <stdio.h>

#include "driver/api.h"
#include "machine/fault.h"
#include "machine/settings.h"

namespace sim {

Counters counters;

[[gnu::destructor]] static void write_counters() {
    if (!settings.counters) return;
    FILE* file = fopen(settings.counters, "w");
    if (!file) fault("host limit", nullptr, "cannot write %s: %m", settings.counters);
    fprintf(
        file,
        "{\"uploads\": %zu, \"upload_bytes\": %zu, \"downloads\": %zu, \"download_bytes\": %zu, "
        "\"synchronizations\": %zu, \"allocations\": %zu, \"launches\": %zu, \"products\": %zu, "
        "\"overlapped_waits\": %zu, \"streams\": %zu}\n",
        counters.uploads, counters.upload_bytes, counters.downloads, counters.download_bytes,
        counters.synchronizations, counters.allocations, counters.launches, counters.products,
        counters.overlapped_waits, counters.streams);
    fclose(file);
}

}  // namespace sim
