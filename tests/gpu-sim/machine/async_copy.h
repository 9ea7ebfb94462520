// cp.async. A copy lands at the latest moment allowed: in the wait that covers its group.
#pragma once

namespace sim {

// Drops the copies that the running thread never waited for.
void forget_copies();

// Whether a copy that covers this byte of shared memory has yet to land.
bool copy_in_flight(const void* shared);

}  // namespace sim
