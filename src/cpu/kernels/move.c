/* Copies between any two layouts and float types: the route into and out of a tile for operands
 * that a kernel cannot use where they lie. */

#define KEEP_SUBNORMALS 1

#include "cpu/kernels/map.h"

INLINE char *cell(const lw_grid *grid, int64_t i, int64_t j) {
    return grid->data + i * grid->stride[0] + j * grid->stride[1];
}

INLINE lw_panel panel_of(const lw_grid *grid, int lines_along) {
    return (lw_panel){.data = grid->data, .pitch = grid->stride[lines_along], .dtype = grid->dtype};
}

/* ---- Lines to lines -------------------------------------------------------------------------- */

INLINE void forwards(const void *from, spot here, const facts *row, vec *y) {
    (void)row;
    load(from, here, y);
}

INLINE void repeated(const void *from, spot here, const facts *row, vec *y) {
    (void)row;
    const vec value = v_spread_first(load_one(from, one_vector(here.line, 0, 1)));
    EACH(u, here.count) { y[u] = value; }
}

INLINE void backwards(const void *from, spot here, const facts *row, vec *y) {
    static const int32_t falling[] = {15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0,
                                      0,  0,  0,  0,  0,  0,  0, 0, 0, 0, 0, 0, 0, 0, 0, 0};
    (void)row;
    vec v[UNROLL];
    here.at = 1 - here.at - here.count * here.lanes;
    load(from, here, v);
    EACH(u, here.count) {
        y[u] = v_permute(v[here.count - 1 - u], v_index(falling + LW_MAX_LANES - here.lanes));
    }
}

INLINE void map_grid(const int64_t count[2], const lw_grid *from, const lw_grid *to, map_step *step,
                     bool rare) {
    const lw_panel source = panel_of(from, 0);
    lw_panel target = panel_of(to, 0);
    target.stream = to->stream;
    map_elements(&source, (lw_tile){count[0], count[1], false}, rare, step, &target);
}

/* Whole cache lines go past the cache, as they are. */
static void stream_line(char *to, const char *from, int64_t bytes) {
    int64_t at = 0;
#if CAN_STREAM
    at = lw_min((int64_t)(-(uintptr_t)to % LW_CACHE_LINE), bytes);
    __builtin_prefetch(to + bytes - 1, 1);
    if (at)
        memcpy(to, from, (size_t)at);
    for (const int64_t end = bytes - (bytes - at) % LW_CACHE_LINE; at < end;
         at += (int64_t)sizeof(vec))
        stream_bytes(to + at, v_bits(v_load(REAL_DTYPE, from + at, LANES)));
#endif
    if (at < bytes)
        memcpy(to + at, from + at, (size_t)(bytes - at));
}

/* ---- Lines to columns ------------------------------------------------------------------------ */

/* A transposition between a `broad` grid, which has `columns` long lines, and a `narrow` one, which
 * has a short line for each of their elements. Each vector of the narrow grid is one line or, if
 * its lines are short and dense, several. */
typedef struct transposition {
    lw_panel narrow, broad;
    int64_t lines;
    int columns;
} transposition;

/* Reading `span` vectors as one sequence, moves the lowest bit of each position to the top, or
 * back. Doing so for each bit of `span` swaps lines and columns. */
INLINE void riffle(vec v[LANES], int span, bool to_broad) {
    vec next[LANES];
    UNROLLED
    for (int k = 0; k < span / 2; k++) {
        vec a = v[to_broad ? 2 * k : k], b = v[to_broad ? 2 * k + 1 : k + span / 2];
        if (to_broad)
            v_unzip(&a, &b);
        else
            v_zip(&a, &b);
        next[to_broad ? k : 2 * k] = a;
        next[to_broad ? k + span / 2 : 2 * k + 1] = b;
    }
    UNROLLED
    for (int k = 0; k < span; k++)
        v[k] = next[k]; // NOLINT(clang-analyzer-core.uninitialized.Assign): span is even
}

/* `span` is the power of two that a narrow line is padded to in registers, by `padding`. */
INLINE void transpose_block(const transposition *t, int span, bool to_broad, vindex padding,
                            int64_t first, int lines) {
    const int packed = LANES / span;
    vec v[LANES];
    spot in_narrow[LANES];
    UNROLLED
    for (int k = 0; k < span; k++) {
        const int present = (int)lw_clamp(lines - k * packed, 0, packed);
        in_narrow[k] =
            one_vector(present ? first + (int64_t)k * packed : first, 0, present * t->columns);
        if (to_broad)
            v[k] = load_one(&t->narrow, in_narrow[k]);
        else
            v[k] = k < t->columns ? load_one(&t->broad, one_vector(k, first, lines)) : v_splat(0);
        if (to_broad && packed > 1)
            v[k] = v_permute(v[k], padding);
    }
    UNROLLED
    for (int bit = 1; bit < span; bit *= 2)
        riffle(v, span, to_broad);
    UNROLLED
    for (int k = 0; k < span; k++) {
        if (!to_broad && packed > 1)
            v[k] = v_permute(v[k], padding);
        if (!to_broad)
            store(&t->narrow, in_narrow[k], &v[k]);
        else if (k < t->columns)
            store(&t->broad, one_vector(k, first, lines), &v[k]);
    }
}

INLINE void transpose_strip(const transposition *given, int span, bool to_broad) {
    const transposition t = *given;
    int32_t lanes[LANES] = {0};
    for (int line = 0; span < LANES && line < LANES / span; line++)
        for (int column = 0; column < t.columns; column++) {
            const int dense = line * t.columns + column, padded = line * span + column;
            lanes[to_broad ? padded : dense] = to_broad ? dense : padded;
        }
    const vindex padding = v_index(lanes);
    int64_t first = 0;
    for (; first + LANES <= t.lines; first += LANES)
        transpose_block(&t, span, to_broad, padding, first, LANES);
    if (first < t.lines)
        transpose_block(&t, span, to_broad, padding, first, (int)(t.lines - first));
}

INLINE void choose_span(const transposition *t, bool to_broad) {
    const bool dense = t->narrow.pitch == t->columns * size_of(stored(t->narrow.dtype));
    if (dense && LANES > 2 && t->columns <= 2)
        transpose_strip(t, 2, to_broad);
    else if (LANES > 4 && dense && t->columns <= 4)
        transpose_strip(t, 4, to_broad);
    else if (LANES > 8 && dense && t->columns <= 8)
        transpose_strip(t, 8, to_broad);
    else
        transpose_strip(t, LANES, to_broad);
}

/* `from` is dense along its first dimension, and `to` along its second. */
static void transpose(const int64_t count[2], const lw_grid *from, const lw_grid *to) {
    const bool to_broad = count[0] <= count[1];
    const int64_t columns = count[to_broad ? 0 : 1];
    for (int64_t first = 0; first < columns; first += LANES) {
        lw_panel source = panel_of(from, 1), target = panel_of(to, 0);
        source.data = cell(from, to_broad ? first : 0, to_broad ? 0 : first);
        target.data = cell(to, to_broad ? first : 0, to_broad ? 0 : first);
        const int strip = (int)lw_min(LANES, columns - first);
        if (to_broad)
            choose_span(&(transposition){source, target, count[1], strip}, true);
        else
            choose_span(&(transposition){target, source, count[0], strip}, false);
    }
}

/* ---- Any strides ----------------------------------------------------------------------------- */

INLINE void copy_each(char *to, int64_t to_step, const char *from, int64_t from_step, int64_t count,
                      size_t size) {
#pragma GCC unroll 4
    for (int64_t j = 0; j < count; j++)
        memcpy(to + j * to_step, from + j * from_step, size);
}

static void copy_strided(char *to, int64_t to_step, const char *from, int64_t from_step,
                         int64_t count, int64_t size) {
    switch (size) {
    case 1: copy_each(to, to_step, from, from_step, count, 1); break;
    case 2: copy_each(to, to_step, from, from_step, count, 2); break;
    case 4: copy_each(to, to_step, from, from_step, count, 4); break;
    default: copy_each(to, to_step, from, from_step, count, 8);
    }
}

static void convert(const int64_t count[2], const lw_grid *from, const lw_grid *to) {
    map_grid(count, from, to, forwards, false);
}

/* Gathers, converts and scatters, a piece of a line at a time. Not inlined, so that no other move
 * has its buffers on the stack. */
__attribute__((noinline)) static void convert_strided(const int64_t count[2], const lw_grid *from,
                                                      const lw_grid *to) {
    enum { PIECE = 256 };
    _Alignas(LW_CACHE_LINE) char gathered[PIECE * 8], converted[PIECE * 8];
    const int64_t from_size = lw_dtype_size(from->dtype), to_size = lw_dtype_size(to->dtype);
    for (int64_t i = 0; i < count[0]; i++)
        for (int64_t j = 0; j < count[1]; j += PIECE) {
            const int64_t piece[2] = {1, lw_min(PIECE, count[1] - j)};
            const bool scattered = to->stride[1] != to_size;
            copy_strided(gathered, from_size, cell(from, i, j), from->stride[1], piece[1],
                         from_size);
            convert(piece, &(lw_grid){.data = gathered, .dtype = from->dtype},
                    &(lw_grid){.data = scattered ? converted : cell(to, i, j), .dtype = to->dtype});
            if (scattered)
                copy_strided(cell(to, i, j), to->stride[1], converted, to_size, piece[1], to_size);
        }
}

/* It is quickest with the target's closest dimension second. */
void VARIANT(move)(const int64_t count[2], const lw_grid *from, const lw_grid *to) {
    const int64_t size = lw_dtype_size(from->dtype), step = from->stride[1];
    const bool same_type = from->dtype == to->dtype, numbers = from->dtype != LW_BOOL;
    const bool dense_target = to->stride[1] == lw_dtype_size(to->dtype);
    if (dense_target && step == size && same_type && (to->stream || !numbers)) {
        for (int64_t i = 0; i < count[0]; i++)
            if (to->stream)
                stream_line(cell(to, i, 0), cell(from, i, 0), count[1] * size);
            else
                memcpy(cell(to, i, 0), cell(from, i, 0), (size_t)count[1]);
    } else if (dense_target && step == size) {
        convert(count, from, to);
    } else if (dense_target && numbers && step == 0) {
        map_grid(count, from, to, repeated, true);
    } else if (dense_target && numbers && step == -size) {
        map_grid(count, from, to, backwards, true);
    } else if (dense_target && numbers && from->stride[0] == size && count[0] > 1 && LANES > 1) {
        transpose(count, from, to);
    } else if (same_type) {
        for (int64_t i = 0; i < count[0]; i++)
            copy_strided(cell(to, i, 0), to->stride[1], cell(from, i, 0), step, count[1], size);
    } else {
        convert_strided(count, from, to);
    }
}
