#include "cuda/rotation_tables.h"

#include "core/control.h"
#include "core/dtype.h"
#include "cuda/rotation_cache.h"

#include <stdlib.h>

/* The variants of a table. */
enum { TRANSPOSED = 1, PER_PAIR = 2, PREFERS_F16 = 4, ALLOWS_F64 = 8 };

/* ---- Maps ------------------------------------------------------------------------------------ */

enum { STRAIGHT, CROSSED, COS_ENTRY, SIN_ENTRY, MAP_COUNT };

typedef struct map_writer {
    uint16_t *maps;
    int64_t width;
    bool is_transposed;
} map_writer;

/* Records out[column] = x[straight] * cos[entry] +- x[crossed] * sin[entry], or its transpose. */
static void add_terms(const map_writer *writer, int64_t column, int64_t straight, int64_t crossed,
                      bool is_negated, int64_t entry) {
    uint16_t *maps = writer->maps;
    const int64_t width = writer->width;
    const bool transposed = writer->is_transposed;
    const int64_t by_cos = transposed ? straight : column, by_sin = transposed ? crossed : column;
    maps[STRAIGHT * width + by_cos] = (uint16_t)(transposed ? column : straight);
    maps[COS_ENTRY * width + by_cos] = (uint16_t)entry;
    maps[CROSSED * width + by_sin] = (uint16_t)((transposed ? column : crossed) | LW_MAP_ROTATED |
                                                (is_negated ? LW_MAP_NEGATED : 0));
    maps[SIN_ENTRY * width + by_sin] = (uint16_t)entry;
}

static lw_cuda_table build_maps(const lw_rotation *rotation, unsigned variant) {
    const int64_t width = lw_round_up(rotation->dim, LW_PACK), start = rotation->start;
    const int64_t bytes = MAP_COUNT * width * (int64_t)sizeof(uint16_t);
    const map_writer writer = {calloc(1, (size_t)bytes), width, variant & TRANSPOSED};
    const lw_cuda_table table = {writer.maps, bytes, LW_F16};
    if (!table.data)
        return table;
    for (int64_t j = 0; j < rotation->dim; j++)
        writer.maps[STRAIGHT * width + j] = (uint16_t)j;
    for (int64_t j = 0; rotation->form == LW_PERMUTATION && j < rotation->dim; j++)
        add_terms(&writer, j, j, rotation->source[j], rotation->sign[j] < 0, j);
    for (lw_pair pair = {.index = -1}; rotation->form == LW_PAIRS && lw_next_pair(rotation, &pair);)
        for (int i = 0; i < 2; i++)
            add_terms(&writer, start + pair.written[i], start + pair.read[i],
                      start + pair.read[1 - i], i == 0,
                      variant & PER_PAIR ? pair.index : pair.written[i]);
    return table;
}

lw_status lw_cuda_bind_maps(const lw_cuda_call *call, lw_problem *problem, const lw_rope_args *args,
                            bool backward, lw_roles *maps) {
    static const lw_roles roles[MAP_COUNT] = {LW_ROLE_STRAIGHT, LW_ROLE_CROSSED, LW_ROLE_COS_ENTRY,
                                              LW_ROLE_SIN_ENTRY};
    const lw_rotation *rotation = args->rotation;
    lw_cuda_table table;
    LW_TRY(lw_cuda_get_table(call, rotation, build_maps,
                             (backward ? TRANSPOSED : 0) | (args->per_pair ? PER_PAIR : 0),
                             &table));
    const bool moves = rotation->pairing != rotation->output;
    const bool has_entry_per_column = !args->per_pair && rotation->length == rotation->dim;
    const bool is_needed[MAP_COUNT] = {moves, true, !has_entry_per_column || (backward && moves),
                                       !has_entry_per_column || backward};
    *maps = 0;
    for (int m = 0; m < MAP_COUNT; m++) {
        lw_operand *map = &problem->operand[roles[m]];
        *map = (lw_operand){(char *)table.data + m * (table.bytes / MAP_COUNT), table.dtype, {0}};
        map->stride[problem->kept] = sizeof(uint16_t);
        *maps |= (lw_roles)is_needed[m] << roles[m];
    }
    problem->roles |= *maps;
    return LW_OK;
}

/* ---- A dense matrix -------------------------------------------------------------------------- */

static double get_entry(const lw_rotation *rotation, unsigned variant, int64_t index) {
    const int64_t n = rotation->length, i = index / n, j = index % n;
    const int64_t entry =
        variant & TRANSPOSED ? lw_matrix_entry(n, j, i) : lw_matrix_entry(n, i, j);
    return variant & ALLOWS_F64 ? rotation->matrix_f64[entry] : rotation->matrix_f32[entry];
}

static bool is_exact_in(lw_dtype dtype, const lw_rotation *rotation, unsigned variant) {
    for (int64_t i = 0; i < rotation->length * rotation->length; i++) {
        const double entry = get_entry(rotation, variant, i);
        lw_element rounded;
        lw_write(dtype, &rounded, entry);
        if (lw_read(dtype, &rounded) != entry)
            return false;
    }
    return true;
}

/* Row-major, in the narrowest type that is exact: the tensor cores take a pass for every 8 bits. */
static lw_cuda_table build_matrix(const lw_rotation *rotation, unsigned variant) {
    const lw_control host = lw_control_enter(false);
    const lw_dtype first = variant & PREFERS_F16 ? LW_F16 : LW_BF16;
    const lw_dtype second = variant & PREFERS_F16 ? LW_BF16 : LW_F16;
    const lw_dtype dtype = is_exact_in(first, rotation, variant)    ? first
                           : is_exact_in(second, rotation, variant) ? second
                           : variant & ALLOWS_F64                   ? LW_F64
                                                                    : LW_F32;
    const int64_t count = rotation->length * rotation->length, size = lw_dtype_size(dtype);
    char *entries = malloc((size_t)(count * size));
    for (int64_t i = 0; entries && i < count; i++)
        lw_write(dtype, entries + i * size, get_entry(rotation, variant, i));
    lw_control_leave(host);
    return (lw_cuda_table){entries, count * size, dtype};
}

lw_status lw_cuda_get_matrix(const lw_cuda_call *call, const lw_problem *problem,
                             const lw_rope_args *args, bool backward, lw_cuda_matrix *matrix) {
    const int64_t n = args->rotation->length;
    if (args->matrix.data) {
        const int64_t down = args->matrix.row_stride, across = args->matrix.column_stride;
        *matrix = (lw_cuda_matrix){args->matrix.data, backward ? across : down,
                                   backward ? down : across, args->matrix.dtype, (int32_t)n};
        return lw_cuda_check_address(args->matrix.data, args->matrix.dtype);
    }
    const bool is_f16 = !backward && problem->operand[LW_ROLE_X].dtype == LW_F16;
    const unsigned variant = (backward ? TRANSPOSED : 0) | (is_f16 ? PREFERS_F16 : 0) |
                             (problem->arithmetic == LW_F64 ? ALLOWS_F64 : 0);
    lw_cuda_table table;
    LW_TRY(lw_cuda_get_table(call, args->rotation, build_matrix, variant, &table));
    const int64_t size = lw_dtype_size(table.dtype);
    *matrix = (lw_cuda_matrix){table.data, n * size, size, table.dtype, (int32_t)n};
    return LW_OK;
}
