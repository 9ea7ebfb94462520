// cublasGemmEx with f32 sums: C = alpha op(A) op(B) + beta C, column-major.
// Names and numbers are those of NVIDIA's cublas_api.h.
#include <algorithm>
#include <vector>

#include "device/halves.h"
#include "driver/api.h"
#include "driver/order.h"
#include "machine/fault.h"
#include "machine/memory.h"
#include "machine/traffic.h"

namespace sim {
namespace {

constexpr int CUBLAS_STATUS_SUCCESS = 0;
constexpr int CUBLAS_OP_N = 0, CUBLAS_OP_C = 2;
constexpr int CUDA_R_32F = 0, CUDA_R_16F = 2, CUDA_R_16BF = 14;
constexpr int CUBLAS_COMPUTE_32F = 68;
constexpr int CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16;

struct Handle {
    void* stream;
    void* workspace;
};

// One argument of the product, as it is stored.
struct Matrix {
    const char* name;
    const char* data;
    int type;
    long rows, columns, leading;

    size_t element_bytes() const { return type == CUDA_R_32F ? 4 : 2; }
    const char* column(long index) const { return data + index * leading * element_bytes(); }
    const char* end() const { return column(columns - 1) + rows * element_bytes(); }

    void check_layout() const {
        if (leading < std::max(rows, 1L)) {
            fault("cuBLAS rule", nullptr, "%s has %ld rows and a leading dimension of %ld", name,
                  rows, leading);
        }
        if (uintptr_t(data) % element_bytes())
            fault("misaligned access", nullptr, "%s is at %p", name, data);
    }

    void check_readable() const {
        for (long i = 0; i < columns; ++i) check_bulk_read(column(i), rows * element_bytes(), name);
    }

    void check_writable() const {
        for (long i = 0; i < columns; ++i) {
            check_bulk_write(const_cast<char*>(column(i)), rows * element_bytes(), name);
        }
    }

    float at(long row, long index) const {
        if (type == CUDA_R_32F) return reinterpret_cast<const float*>(column(index))[row];
        const uint16_t half = reinterpret_cast<const uint16_t*>(column(index))[row];
        return type == CUDA_R_16BF ? from_bf16(half) : from_f16(half);
    }

    void set(long row, long index, float value) const {
        char* entry = const_cast<char*>(column(index)) + row * element_bytes();
        if (type == CUDA_R_32F) {
            *reinterpret_cast<float*>(entry) = value;
        } else {
            *reinterpret_cast<uint16_t*>(entry) =
                type == CUDA_R_16BF ? to_bf16(value) : to_f16(value);
        }
    }
};

#if defined(__AVX512F__)
constexpr int LANES = 16;
#elif defined(__AVX__)
constexpr int LANES = 8;
#else
constexpr int LANES = 4;
#endif
using Vector = float __attribute__((vector_size(LANES * sizeof(float)), aligned(sizeof(float))));

// A tile of C, whose sums stay in twelve registers.
constexpr int TILE_ROWS = 2 * LANES, TILE_COLUMNS = 6;

// Converts `width` lines of a matrix, from `first` on, to panel[k][width], with zeros past its
// edge. A line is a column if k runs down the columns, and else a row.
void pack(const Matrix matrix, bool k_down, long first, int width, float* panel) {
    const long depth = k_down ? matrix.rows : matrix.columns;
    const long lines = k_down ? matrix.columns : matrix.rows;
    for (long k = 0; k < depth; ++k) {
        for (long line = first; line < first + width; ++line) {
            *panel++ = line >= lines ? 0 : k_down ? matrix.at(k, line) : matrix.at(line, k);
        }
    }
}

// Every entry is summed in the order of k, wherever in the matrix it lies.
void multiply_tile(const float* a, const float* b, long depth,
                   float (&tile)[TILE_COLUMNS][TILE_ROWS]) {
    Vector sums[TILE_COLUMNS][2] = {};
    for (long k = 0; k < depth; ++k, a += TILE_ROWS, b += TILE_COLUMNS) {
        const Vector* rows = reinterpret_cast<const Vector*>(a);
        for (int j = 0; j < TILE_COLUMNS; ++j) {
            sums[j][0] += rows[0] * b[j];
            sums[j][1] += rows[1] * b[j];
        }
    }
    for (int j = 0; j < TILE_COLUMNS; ++j) {
        for (int half = 0; half < 2; ++half)
            reinterpret_cast<Vector*>(tile[j])[half] = sums[j][half];
    }
}

void multiply(const Matrix& a, bool transpose_a, const Matrix& b, bool transpose_b, long depth,
              float alpha, float beta, const Matrix& c) {
    std::vector<float> a_panel(TILE_ROWS * depth), b_panels((c.columns + TILE_COLUMNS) * depth);
    for (long column = 0; column < c.columns; column += TILE_COLUMNS) {
        pack(b, !transpose_b, column, TILE_COLUMNS, b_panels.data() + column * depth);
    }
    for (long row = 0; row < c.rows; row += TILE_ROWS) {
        pack(a, transpose_a, row, TILE_ROWS, a_panel.data());
        const long rows = std::min<long>(TILE_ROWS, c.rows - row);
        for (long column = 0; column < c.columns; column += TILE_COLUMNS) {
            float tile[TILE_COLUMNS][TILE_ROWS];
            multiply_tile(a_panel.data(), b_panels.data() + column * depth, depth, tile);
            for (long j = 0; j < std::min<long>(TILE_COLUMNS, c.columns - column); ++j) {
                for (long i = 0; i < rows; ++i) {
                    // With beta = 0, C is not read and may hold NaN.
                    const float before = beta == 0 ? 0 : beta * c.at(row + i, column + j);
                    c.set(row + i, column + j, alpha * tile[j][i] + before);
                }
            }
        }
    }
}

void require(bool rule, const char* otherwise) {
    if (!rule) fault("cuBLAS rule", nullptr, "%s", otherwise);
}

}  // namespace

EXPORT int cublasCreate_v2(Handle** handle) {
    Call call;
    *handle = new Handle();
    return CUBLAS_STATUS_SUCCESS;
}

EXPORT int cublasDestroy_v2(Handle* handle) {
    Call call;
    delete handle;
    return CUBLAS_STATUS_SUCCESS;
}

EXPORT int cublasSetStream_v2(Handle* handle, void* stream) {
    Call call;
    *handle = {stream, nullptr};
    return CUBLAS_STATUS_SUCCESS;
}

EXPORT int cublasSetWorkspace_v2(Handle* handle, void* workspace, size_t bytes) {
    Call call;
    require(uintptr_t(workspace) % 256 == 0, "the workspace is not aligned to 256 bytes");
    check_bulk_write(workspace, bytes, "cuBLAS's workspace");
    handle->workspace = workspace;
    return CUBLAS_STATUS_SUCCESS;
}

EXPORT int cublasSetMathMode(Handle*, int mode) {
    Call call;
    if (mode & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION) {
        fault("not simulated", nullptr, "cuBLAS math mode %d", mode);
    }
    return CUBLAS_STATUS_SUCCESS;
}

EXPORT int cublasGemmEx(Handle* handle, unsigned op_a, unsigned op_b, int m, int n, int k,
                        const float* alpha, const char* a_data, int a_type, int lda,
                        const char* b_data, int b_type, int ldb, const float* beta, char* c_data,
                        int c_type, int ldc, int compute_type, int /* algorithm */) {
    Call call;
    if (compute_type != CUBLAS_COMPUTE_32F) {
        fault("not simulated", nullptr, "compute type %d", compute_type);
    }
    require(c_type == CUDA_R_32F || c_type == a_type, "C must be f32, or of the type of A and B");
    require(
        a_type == b_type && (a_type == CUDA_R_32F || a_type == CUDA_R_16F || a_type == CUDA_R_16BF),
        "A and B must both be f32, f16 or bf16");
    require(op_a <= CUBLAS_OP_C && op_b <= CUBLAS_OP_C, "an unknown operation");
    require(m >= 0 && n >= 0 && k >= 0, "a negative size");
    const bool transpose_a = op_a != CUBLAS_OP_N, transpose_b = op_b != CUBLAS_OP_N;
    const Matrix a{"cuBLAS's A", a_data, a_type, transpose_a ? k : m, transpose_a ? m : k, lda};
    const Matrix b{"cuBLAS's B", b_data, b_type, transpose_b ? n : k, transpose_b ? k : n, ldb};
    const Matrix c{"cuBLAS's C", c_data, c_type, m, n, ldc};
    for (const Matrix& matrix : {a, b, c}) matrix.check_layout();
    if (m == 0 || n == 0) return CUBLAS_STATUS_SUCCESS;

    start_footprint();
    for (const Matrix& input : {a, b}) {
        input.check_readable();
        require(input.end() <= c.data || c.end() <= input.data, "C overlaps an input");
    }
    if (*beta != 0) c.check_readable();
    c.check_writable();
    Footprint footprint = finish_footprint();
    count_traffic("cuBLAS", footprint);
    queue_operation(stream_of(handle->stream), "a product", std::move(footprint));
    ++counters.products;
    // Without a workspace of the caller's, cuBLAS may allocate its own.
    if (!handle->workspace) ++counters.allocations;
    multiply(a, transpose_a, b, transpose_b, k, *alpha, *beta, c);
    return CUBLAS_STATUS_SUCCESS;
}

}  // namespace sim
