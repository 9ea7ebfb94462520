// A kernel with padding between its parameters, for tests/runtime/arguments.rs.

extern "C" __global__ void takes_number_and_pointer(uint32_t number, uint32_t* result) {
    *result = number;
}
