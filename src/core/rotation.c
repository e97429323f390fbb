#include "core/rotation.h"

#include "core/dtype.h"
#include "core/integers.h"

#include <stdlib.h>

enum { ALIGNMENT = 64 };

/* A copy of `rotation`, followed by an empty list of attachments and `bytes` of zeros at `*arrays`.
 */
static lw_rotation *allocate(const lw_rotation *rotation, int64_t bytes, void **arrays) {
    const int64_t head = lw_round_up(sizeof *rotation + sizeof(void *), ALIGNMENT);
    lw_rotation *copy = aligned_alloc(ALIGNMENT, (size_t)(head + lw_round_up(bytes, ALIGNMENT)));
    if (copy) {
        *copy = *rotation;
        copy->attachments = (lw_rotation_attachment **)(copy + 1);
        *copy->attachments = NULL;
        *arrays = memset((char *)copy + head, 0, (size_t)bytes);
    }
    return copy;
}

lw_rotation *lw_copy_pairs(const lw_rotation *pairs) {
    const int64_t bytes = pairs->block_count * (int64_t)sizeof(int64_t);
    void *blocks;
    lw_rotation *copy = allocate(pairs, bytes, &blocks);
    if (copy)
        copy->blocks = memcpy(blocks, pairs->blocks, (size_t)bytes);
    return copy;
}

static char *entry(const lw_view *matrix, int64_t row, int64_t column) {
    return (char *)matrix->tensor->data + row * matrix->stride[0] + column * matrix->stride[1];
}

/* Succeeds if each row and each column has one entry, of 1 or -1. `sign` starts as zeros. */
static bool find_permutation(const lw_view *matrix, int64_t n, int32_t *source, float *sign) {
    for (int32_t row = 0; row < n; row++) {
        int found = 0;
        for (int64_t column = 0; column < n; column++) {
            const double value = lw_read(matrix->tensor->dtype, entry(matrix, row, column));
            if (value == 0)
                continue;
            if (fabs(value) != 1 || sign[column] != 0 || found++)
                return false;
            source[column] = row;
            sign[column] = (float)value;
        }
        if (!found)
            return false;
    }
    return true;
}

/* Succeeds if a permutation is made of half-split blocks, and lists their widths. */
static bool find_blocks(const lw_rotation *permutation, int64_t *blocks, int64_t *count) {
    const int32_t *source = permutation->source;
    *count = 0;
    for (int64_t start = 0; start < permutation->length; start += blocks[(*count)++]) {
        const int64_t gap = source[start] - start;
        if (gap <= 0 || start + 2 * gap > permutation->length)
            return false;
        for (int64_t a = start; a < start + gap; a++)
            if (source[a] != a + gap || permutation->sign[a] != -1 || source[a + gap] != a ||
                permutation->sign[a + gap] != 1)
                return false;
        blocks[*count] = 2 * gap;
    }
    return true;
}

static const uint32_t *pair_rows(const double *matrix, int64_t n, uint32_t *pairs) {
    for (int64_t row = 0; row < n; row++)
        for (int64_t column = 0; column < n; column++) {
            const double value = matrix[lw_matrix_entry(n, row, column)];
            const uint32_t bits = lw_f32_bits((float)value);
            if (value != 0 &&
                !(fabs(value) > 0x1p-40 && (float)value == value && (bits & 0xffff) == 0))
                return NULL;
            pairs[lw_matrix_entry(n, row / 2, column)] |= row % 2 ? bits : bits >> 16;
        }
    return pairs;
}

/* Reads a caller's matrix, or else the transpose of a rotation's. */
static lw_rotation *copy_dense(int64_t n, const lw_view *matrix, const lw_rotation *transposed) {
    const int64_t entries = n * lw_round_up(n, LW_ROTATION_PADDING);
    void *arrays;
    lw_rotation *dense =
        allocate(&(lw_rotation){.form = LW_DENSE, .dim = n, .length = n},
                 entries * (int64_t)(sizeof(double) + sizeof(float) + sizeof(uint32_t)), &arrays);
    if (!dense)
        return NULL;
    double *wide = arrays;
    float *narrow = (float *)(wide + entries);
    for (int64_t i = 0; i < n; i++)
        for (int64_t j = 0; j < n; j++) {
            const int64_t at = lw_matrix_entry(n, i, j);
            wide[at] = matrix ? lw_read(matrix->tensor->dtype, entry(matrix, i, j))
                              : transposed->matrix_f64[lw_matrix_entry(n, j, i)];
            narrow[at] = (float)wide[at];
        }
    dense->matrix_f64 = wide;
    dense->matrix_f32 = narrow;
    dense->matrix_bf16 = matrix ? pair_rows(wide, n, (uint32_t *)(narrow + entries)) : NULL;
    return dense;
}

lw_rotation *lw_analyse_matrix(const lw_view *matrix) {
    const int64_t n = matrix->tensor->shape[0], padded = lw_round_up(n, LW_ROTATION_PADDING);
    void *arrays;
    lw_rotation *rotation =
        allocate(&(lw_rotation){.form = LW_PERMUTATION, .dim = n, .length = n},
                 padded * (int64_t)(sizeof(int64_t) + sizeof(int32_t) + sizeof(float)), &arrays);
    if (!rotation)
        return NULL;
    int64_t *blocks = arrays;
    int32_t *source = (int32_t *)(blocks + padded);
    float *sign = (float *)(source + padded);
    if (!find_permutation(matrix, n, source, sign)) {
        free(rotation);
        return copy_dense(n, matrix, NULL);
    }
    rotation->source = source;
    rotation->sign = sign;
    if (find_blocks(rotation, blocks, &rotation->block_count)) {
        rotation->form = LW_PAIRS;
        rotation->blocks = blocks;
        if (n > 0 && 2 * rotation->block_count == n) { /* blocks of two are one interleaved block */
            rotation->pairing = rotation->output = LW_INTERLEAVED;
            rotation->block_count = 1;
            blocks[0] = n;
        }
    }
    return rotation;
}

lw_rotation *lw_transpose_matrix(const lw_rotation *rotation) {
    const int64_t n = rotation->length, padded = lw_round_up(n, LW_ROTATION_PADDING);
    if (rotation->form == LW_DENSE)
        return copy_dense(n, NULL, rotation);
    void *arrays;
    lw_rotation *inverse =
        allocate(rotation, padded * (int64_t)(sizeof(int32_t) + sizeof(float)), &arrays);
    if (!inverse)
        return NULL;
    int32_t *source = arrays;
    float *sign = (float *)(source + padded);
    for (int32_t j = 0; j < n; j++) {
        source[rotation->source[j]] = j;
        sign[rotation->source[j]] = rotation->sign[j];
    }
    inverse->source = source;
    inverse->sign = sign;
    return inverse;
}

bool lw_next_pair(const lw_rotation *rotation, lw_pair *pair) {
    if (2 * ++pair->index >= rotation->length)
        return false;
    while (2 * pair->index == pair->block_start + rotation->blocks[pair->block])
        pair->block_start += rotation->blocks[pair->block++];
    const int64_t i = pair->index - pair->block_start / 2, width = rotation->blocks[pair->block];
    pair->read[0] = pair->block_start + lw_pair_first(rotation->pairing, i);
    pair->read[1] = pair->read[0] + lw_pair_gap(rotation->pairing, width);
    pair->written[0] = pair->block_start + lw_pair_first(rotation->output, i);
    pair->written[1] = pair->written[0] + lw_pair_gap(rotation->output, width);
    return true;
}

void lw_write_matrix(const lw_rotation *rotation, const lw_view *matrix) {
    const lw_dtype dtype = matrix->tensor->dtype;
    const int64_t n = rotation->length;
    for (int64_t row = 0; row < n; row++)
        for (int64_t column = 0; column < n; column++)
            lw_write(dtype, entry(matrix, row, column),
                     rotation->form == LW_DENSE
                         ? rotation->matrix_f64[lw_matrix_entry(n, row, column)]
                         : 0);
    if (rotation->form == LW_PERMUTATION)
        for (int64_t column = 0; column < n; column++)
            lw_write(dtype, entry(matrix, rotation->source[column], column),
                     rotation->sign[column]);
    for (lw_pair pair = {.index = -1};
         rotation->form == LW_PAIRS && lw_next_pair(rotation, &pair);) {
        lw_write(dtype, entry(matrix, pair.read[1], pair.read[0]), -1);
        lw_write(dtype, entry(matrix, pair.read[0], pair.read[1]), 1);
    }
}
