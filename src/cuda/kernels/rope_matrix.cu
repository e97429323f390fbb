/* RoPE by a dense matrix on tensor cores, for 16-bit x:
 *
 *     forward    y = x * cos + (x @ M) * sin
 *     backward   y = x * cos + (x * sin) @ M^T, for which the host passes M^T
 *
 * A warp multiplies 16 rows by mma.sync.m16n8k16. The order of k, and that of n, is free as long as
 * M follows it. So lane 4g + t takes columns 8t to 8t + 7 of each chunk of 32, in rows g and g + 8,
 * as both its A and its C fragments: x and y move as 128-bit vectors and never pass through shared
 * memory. That holds M, permuted into B fragments by each block of a persistent grid.
 *
 * A factor that is not exact in 16 bits is the sum of up to three bf16 terms. Products of terms i
 * and j with i + j > 2 are under 2^-22 of the whole, and are left out. Tensor cores truncate each
 * addend to the accumulator's last bits, so the small products are summed first, or apart. */
#include "cuda/kernels/direct.cuh"

namespace {

constexpr int TILES_PER_CHUNK = LW_MATRIX_CHUNK / 8; /* the n of one mma is 8 */

/* The first of a lane's columns in a chunk. */
DEVICE int get_column(int chunk) {
    return chunk * LW_MATRIX_CHUNK + int(threadIdx.x % 4) * LW_PACK;
}

/* A pack of a table, in f32 or a 16-bit type. Its load has no branch on the type, so that several
 * can be in flight. */
struct TablePack {
    TypedPack<LW_F32> raw;

    /* From a null row, every word is `fill`. */
    DEVICE void load(const char *row, int dtype, int column, uint32_t fill) {
        const char *from = row + (dtype == LW_F32 ? 4 * column : 2 * column);
        raw.fill(fill);
        each<2>([&](int i) {
            if (row && (i == 0 || dtype == LW_F32))
                raw.vector[i] = reinterpret_cast<const uint4 *>(in_global_memory(from))[i];
        });
    }

    DEVICE Pack<float> unpack(int dtype) const {
        return dtype == LW_F32 ? raw.unpack() : unpack_16bit<float>(dtype, raw.vector[0]);
    }
};

/* A term is stored times this, so that the low bits of a small value do not underflow: each of M's
 * relative to the one before, and each of x's relative to the first. */
constexpr float TERM_SCALE = 0x1p8F;

/* Rounds the values to bf16, and leaves in them what that lost, times `scale`. */
DEVICE uint4 split_off_term(Pack<float> &values, float scale) {
    const uint4 term = round_to_16bit(LW_BF16, values);
    const Pack<float> rounded = unpack_16bit<float>(LW_BF16, term);
    each([&](int i) { values[i] = (values[i] - rounded[i]) * scale; });
    return term;
}

/* Shared memory holds M by chunks of its columns. Each is all terms of all chunks of its rows. */
template <int CHUNKS, bool IS_F16> struct SharedMatrix {
    static constexpr int TERM_FRAGMENTS = CHUNKS * TILES_PER_CHUNK * LW_WARP;

    const DirectJob &job;

    DEVICE uint4 &get_fragment(int resident_chunk, int term, int index) const {
        const int first = (resident_chunk * job.matrix.matrix_terms + term) * TERM_FRAGMENTS;
        return *static_cast<uint4 *>(shared_pointer(shared_start() + (first + index) * LW_CHUNK));
    }

    /* Loads the columns from `first_chunk` on, padded with zeros. */
    DEVICE void load(int first_chunk) const {
        const lw_cuda_matrix &matrix = job.args.rope.matrix;
        const unsigned count = job.matrix.resident_chunks * TERM_FRAGMENTS;
#pragma unroll 1
        for (unsigned i = threadIdx.x; i < count; i += blockDim.x) {
            const int chunk = int(i / TERM_FRAGMENTS), index = int(i % TERM_FRAGMENTS);
            const int g = index % LW_WARP / 4, tile = index / LW_WARP % TILES_PER_CHUNK;
            const int k = get_column(index / (LW_WARP * TILES_PER_CHUNK));
            const int n =
                (first_chunk + chunk) * LW_MATRIX_CHUNK + g / 2 * LW_PACK + 2 * tile + g % 2;
            // NOLINTNEXTLINE(misc-const-correctness): it changes unless IS_F16
            Pack<float> entries = load_strided_pack<float>(
                matrix.data + k * matrix.row_stride + n * matrix.column_stride, matrix.dtype,
                matrix.row_stride, n < matrix.size ? matrix.size - k : 0);
            if constexpr (IS_F16)
                get_fragment(chunk, 0, index) = round_to_16bit(LW_F16, entries);
            else
#pragma unroll 1
                for (int term = 0; term < job.matrix.matrix_terms; term++)
                    get_fragment(chunk, term, index) = split_off_term(entries, TERM_SCALE);
        }
    }
};

/* A lane's share of a warp's tile: two rows, g in the top half and g + 8 in the bottom one. */
template <int CHUNKS, lw_cuda_matrix_mode MODE> struct MatrixTile {
    static constexpr bool IS_F16 = MODE == LW_MATRIX_F16;
    static constexpr int X_TERMS = IS_F16 ? 1 : int(MODE);
    /* Too many terms for the registers, which then hold the f32 factor, and split it at each use.
     */
    static constexpr bool SPLITS_LATE = X_TERMS * CHUNKS > 16;

    const DirectJob &job;
    const int x_dtype = X_TERMS > 1 ? get_dtype(job, LW_ROLE_X) : IS_F16 ? LW_F16 : LW_BF16;
    const bool is_backward = X_TERMS > 1 && job.args.rope.backward;

    /* Null where there is no row, or its position is outside the tables. */
    const char *x[2], *cos[2], *sin[2];
    uint32_t tile_index;
    uint4 terms[SPLITS_LATE ? 2 : X_TERMS][2][CHUNKS];

    DEVICE explicit MatrixTile(const DirectJob &j) : job(j) {}

    DEVICE GroupedRow find_row(uint32_t tile, int half) const {
        return find_grouped_row(job, 2 * tile + half, LW_MATRIX_GROUP_ROWS,
                                int(threadIdx.x % LW_WARP / 4));
    }

    DEVICE uint4 load_x(int half, int chunk) const {
        if (!x[half] || get_column(chunk) >= job.length)
            return {};
        return *reinterpret_cast<const uint4 *>(in_global_memory(x[half] + 2 * get_column(chunk)));
    }

    /* NaN for a position outside the table, and 0 in the padding. */
    DEVICE void load_table(TablePack &pack, int role, const char *table, int chunk) const {
        const bool is_inside = get_column(chunk) < job.length;
        pack.load(is_inside ? table : nullptr, get_dtype(job, role), get_column(chunk),
                  is_inside ? ~0U : 0);
    }

    DEVICE void load_rows(uint32_t tile) {
        tile_index = tile;
        each<2>([&](int half) {
            const GroupedRow row = find_row(tile, half);
            x[half] = row.is_valid ? row_address(job, LW_ROLE_X, row.index) : nullptr;
            each<CHUNKS>([&](int chunk) { terms[0][half][chunk] = load_x(half, chunk); });
            cos[half] = row.is_valid ? get_table_row(job, LW_ROLE_COS, row.index) : nullptr;
            sin[half] = row.is_valid ? get_table_row(job, LW_ROLE_SIN, row.index) : nullptr;
        });
    }

    /* The registers hold one tile, so the next one waits in L2. */
    DEVICE void prefetch_rows(uint32_t tile) const {
        each<2>([&](int half) {
            const GroupedRow row = find_row(tile, half);
            const char *start = row_address(job, LW_ROLE_X, row.index);
            each<CHUNKS / 2>([&](int i) {
                const int column = 2 * get_column(i); /* one for each sector of 32 bytes */
                if (row.is_valid && column < job.length)
                    prefetch(start + 2 * column);
            });
        });
    }

    /* Replaces x by the terms of the left factor. */
    DEVICE void split_rows() {
        each<CHUNKS>([&](int chunk) {
            TablePack sines;
            each<2>([&](int half) {
                Pack<float> values = unpack_16bit<float>(x_dtype, terms[0][half][chunk]);
                if (is_backward) {
                    if (half == 0 || sin[1] != sin[0])
                        load_table(sines, LW_ROLE_SIN, sin[half], chunk);
                    const Pack<float> sine = sines.unpack(get_dtype(job, LW_ROLE_SIN));
                    each([&](int i) { values[i] *= sine[i]; });
                }
                if constexpr (SPLITS_LATE)
                    each<2>([&](int i) {
                        terms[i][half][chunk] = TypedPack<LW_F32>::round(values).vector[i];
                    });
                else
                    each<X_TERMS>([&](int term) {
                        terms[term][half][chunk] = split_off_term(values, term ? 1 : TERM_SCALE);
                    });
            });
        });
    }

    DEVICE void get_terms(int half, int chunk, uint4 (&result)[X_TERMS]) {
        if constexpr (SPLITS_LATE) {
            each<2>([&](int i) { hide_from_optimizer(terms[i][half][chunk]); });
            Pack<float> values =
                TypedPack<LW_F32>{{terms[0][half][chunk], terms[1][half][chunk]}}.unpack();
            each<X_TERMS>(
                [&](int term) { result[term] = split_off_term(values, term ? 1 : TERM_SCALE); });
        } else {
            each<X_TERMS>([&](int term) { result[term] = terms[term][half][chunk]; });
        }
    }

    DEVICE void multiply(int resident_chunk, Pack<float> (&product)[2]) {
        Pack<float> low_product[2] = {}; /* of x's terms after the first */
        const SharedMatrix<CHUNKS, IS_F16> matrix = {job};
#pragma unroll 1
        for (int matrix_term = job.matrix.matrix_terms - 1; matrix_term >= 0; matrix_term--) {
            const uint4 *fragments =
                &matrix.get_fragment(resident_chunk, matrix_term, int(threadIdx.x % LW_WARP));
            each<CHUNKS>([&](int chunk) {
                uint4 a[2][X_TERMS], b[TILES_PER_CHUNK];
                each<2>([&](int half) { get_terms(half, chunk, a[half]); });
                each<TILES_PER_CHUNK>([&](int tile) {
                    b[tile] = fragments[(chunk * TILES_PER_CHUNK + tile) * LW_WARP];
                });
                each<X_TERMS>([&](int term) {
                    if (term > 0 && term + matrix_term >= LW_MAX_TERMS)
                        return;
                    const uint4 top = a[0][term], bottom = a[1][term];
                    Pack<float> *sums = term ? low_product : product;
                    const auto accumulate = [&](int tile, uint4 a_half, uint2 b_half) {
                        multiply_accumulate<IS_F16>(&sums[0][2 * tile], &sums[1][2 * tile], a_half,
                                                    b_half);
                    };
                    each<TILES_PER_CHUNK>([&](int tile) {
                        accumulate(tile, {top.x, bottom.x, top.y, bottom.y},
                                   {b[tile].x, b[tile].y});
                    });
                    each<TILES_PER_CHUNK>([&](int tile) {
                        accumulate(tile, {top.z, bottom.z, top.w, bottom.w},
                                   {b[tile].z, b[tile].w});
                    });
                });
            });
            if (matrix_term > 0)
                each<2>([&](int half) {
                    each([&](int i) {
                        product[half][i] /= TERM_SCALE, low_product[half][i] /= TERM_SCALE;
                    });
                });
        }
        if constexpr (X_TERMS > 1)
            each<2>([&](int half) {
                each([&](int i) {
                    product[half][i] = fma(low_product[half][i], 1 / TERM_SCALE, product[half][i]);
                });
            });
    }

    /* An index that is not a constant would move `terms` out of the registers. */
    DEVICE uint4 get_x(int half, int chunk) const {
        if constexpr (X_TERMS > 1)
            return load_x(half, chunk);
        uint4 raw = terms[0][half][0];
        each<CHUNKS>([&](int i) { raw = i == chunk ? terms[0][half][i] : raw; });
        return raw;
    }

    DEVICE void rotate_chunk(int chunk, int resident_chunk) {
        TablePack cosines, sines;
        const auto load_tables = [&](int half) {
            load_table(cosines, LW_ROLE_COS, cos[half], chunk);
            load_table(sines, LW_ROLE_SIN, is_backward ? nullptr : sin[half], chunk);
        };
        Pack<float> product[2] = {};
        if constexpr (X_TERMS == 1) /* there are registers to hide their latency */
            load_tables(0);
        multiply(resident_chunk, product);
        if constexpr (X_TERMS > 1)
            load_tables(0);
        const uint4 raw[2] = {get_x(0, chunk), get_x(1, chunk)};
        each<2>([&](int half) {
            if (half == 1 && (cos[1] != cos[0] || sin[1] != sin[0]))
                load_tables(1);
            Pack<float> y = product[half];
            if (!is_backward) {
                const Pack<float> sine = sines.unpack(get_dtype(job, LW_ROLE_SIN));
                each([&](int i) { y[i] *= sine[i]; });
            }
            const Pack<float> values = unpack_16bit<float>(x_dtype, raw[half]);
            const Pack<float> cosine = cosines.unpack(get_dtype(job, LW_ROLE_COS));
            each([&](int i) { y[i] = fma(values[i], cosine[i], y[i]); });
            const int column = get_column(chunk), out_dtype = get_dtype(job, LW_ROLE_OUT);
            if (!x[half] || column >= job.length)
                return;
            char *out = row_address(job, LW_ROLE_OUT, find_row(tile_index, half).index);
            if (out_dtype == LW_F32)
                TypedPack<LW_F32>::round(y).store(out + 4 * column);
            else
                *reinterpret_cast<uint4 *>(in_global_memory(out + 2 * column)) =
                    round_to_16bit(out_dtype, y);
        });
    }
};

/* As many as the registers allow. */
constexpr int count_threads(int chunks, lw_cuda_matrix_mode mode) {
    if (mode <= LW_ONE_TERM)
        return chunks <= 4 ? 512 : 384;
    return chunks * mode <= 8 ? 384 : 256;
}

template <int CHUNKS, lw_cuda_matrix_mode MODE>
__global__ void __launch_bounds__(count_threads(CHUNKS, MODE), 1)
    rotate_by_matrix(const DirectJob __grid_constant__ job) {
    using Tile = MatrixTile<CHUNKS, MODE>;
    wait_for_previous_kernel();
    const lw_cuda_matrix_plan &plan = job.matrix;
    const bool is_matrix_resident = plan.resident_chunks * LW_MATRIX_CHUNK >= job.length;
    const int warp = int(threadIdx.x / LW_WARP);
    const uint32_t step = gridDim.x * plan.active_warps;
    for (uint32_t first = blockIdx.x * plan.active_warps; first < plan.tile_count; first += step) {
        /* A vote shows the compiler that no warp diverges. */
        const bool has_tile =
            __any_sync(WHOLE_WARP, warp < plan.active_warps && first + warp < plan.tile_count);
        Tile tile(job);
        if (has_tile)
            tile.prefetch_rows(first + warp + step);
        tile.load_rows(has_tile ? first + warp : plan.tile_count);
        if constexpr (Tile::X_TERMS > 1)
            tile.split_rows();
#pragma unroll 1
        for (int chunk = 0, resident = 0; chunk * LW_MATRIX_CHUNK < job.length; chunk++) {
            if (resident == 0 && (first < step || !is_matrix_resident)) {
                __syncthreads();
                SharedMatrix<CHUNKS, Tile::IS_F16>{job}.load(chunk);
                __syncthreads();
            }
            if (has_tile)
                tile.rotate_chunk(chunk, resident);
            resident = resident + 1 < plan.resident_chunks ? resident + 1 : 0;
        }
    }
}

template <int CHUNKS, lw_cuda_matrix_mode MODE> lw_cuda_matrix_kernel get_kernel() {
    return {address_of(rotate_by_matrix<CHUNKS, MODE>), CHUNKS, count_threads(CHUNKS, MODE)};
}

} // namespace

const lw_cuda_matrix_kernel lw_cuda_rope_matrix_kernels[LW_MATRIX_MODES][LW_MATRIX_SIZES] = {
    {get_kernel<2, LW_MATRIX_F16>(), get_kernel<4, LW_MATRIX_F16>(),
     get_kernel<8, LW_MATRIX_F16>()},
    {get_kernel<2, LW_ONE_TERM>(), get_kernel<4, LW_ONE_TERM>(), get_kernel<8, LW_ONE_TERM>()},
    {get_kernel<2, LW_TWO_TERMS>(), get_kernel<4, LW_TWO_TERMS>(), get_kernel<8, LW_TWO_TERMS>()},
    {get_kernel<2, LW_THREE_TERMS>(), get_kernel<4, LW_THREE_TERMS>(),
     get_kernel<8, LW_THREE_TERMS>()}};
