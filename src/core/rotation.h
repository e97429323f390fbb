/* A rotation matrix, analysed into the cheapest way to apply it. */
#ifndef LW_CORE_ROTATION_H
#define LW_CORE_ROTATION_H

#include "core/view.h"

typedef enum lw_rotation_form {
    LW_PAIRS,       /* blocks that each pair within themselves */
    LW_PERMUTATION, /* any other signed permutation */
    LW_DENSE
} lw_rotation_form;

/* The arrays below, and the rows of the matrices, are padded with zeros to a multiple of this. */
enum { LW_ROTATION_PADDING = 64 };

/* What a back end keeps for as long as a rotation lives, such as a copy on a device. */
typedef struct lw_rotation_attachment {
    struct lw_rotation_attachment *next;
    void (*release)(void *attachment);
} lw_rotation_attachment;

/* Lock-free, since threads share a rotation. */
static inline void lw_push_attachment(lw_rotation_attachment **list,
                                      lw_rotation_attachment *added) {
    added->next = __atomic_load_n(list, __ATOMIC_RELAXED);
    while (!__atomic_compare_exchange_n(list, &added->next, added, true, __ATOMIC_RELEASE,
                                        __ATOMIC_RELAXED))
        ;
}

struct lw_rotation {
    lw_rotation_form form;
    int64_t dim, start, length; /* it turns [start, start + length) of `dim` elements */

    /* LW_PAIRS */
    lw_pairing pairing, output;
    int64_t block_count;
    const int64_t *blocks;

    /* LW_PERMUTATION: (x @ M)[j] = sign[j] * x[source[j]] */
    const int32_t *source;
    const float *sign;

    /* LW_DENSE: M in either precision, laid out as lw_matrix_entry says */
    const float *matrix_f32;
    const double *matrix_f64;
    /* If its entries are bf16 of modest size: each of an even row, with the one below in the high
     * half. */
    const uint32_t *matrix_bf16;

    /* The head of a list. NULL for a rotation that is not allocated, and so lasts for one call. */
    lw_rotation_attachment **attachments;
};

/* M is cut into strips of columns, each of which is dense so that it can stay in cache. */
static inline int64_t lw_matrix_entry(int64_t length, int64_t row, int64_t column) {
    return (column & -LW_ROTATION_PADDING) * length + row * LW_ROTATION_PADDING +
           (column & (LW_ROTATION_PADDING - 1));
}

/* Turns all of `*dim` elements as one block. It borrows `dim`, and needs no freeing. */
static inline lw_rotation lw_whole_rotation(const int64_t *dim, lw_pairing pairing) {
    return (lw_rotation){.form = LW_PAIRS,
                         .dim = *dim,
                         .length = *dim,
                         .pairing = pairing,
                         .output = pairing,
                         .block_count = 1,
                         .blocks = dim};
}

/* Where pair i of a block has its first element, and how far on its second. */
static inline int64_t lw_pair_first(lw_pairing pairing, int64_t i) {
    return pairing == LW_HALF ? i : 2 * i;
}

static inline int64_t lw_pair_gap(lw_pairing pairing, int64_t width) {
    return pairing == LW_HALF ? width / 2 : 1;
}

/* One pair of a rotation in pairs. Its elements count from the start of the turned range. */
typedef struct lw_pair {
    int64_t index, block, block_start;
    int64_t read[2], written[2];
} lw_pair;

/* Steps a pair whose index starts at -1 through them all. */
bool lw_next_pair(const lw_rotation *rotation, lw_pair *pair);

/* These two return one allocation for free(), or NULL if there is no memory. */
lw_rotation *lw_copy_pairs(const lw_rotation *pairs);
lw_rotation *lw_analyse_matrix(const lw_view *matrix);

/* For a rotation that is not in pairs: that of the transposed matrix, likewise. */
lw_rotation *lw_transpose_matrix(const lw_rotation *rotation);

/* The inverse of the analysis. A rotation in pairs must write the pairing that it reads. */
void lw_write_matrix(const lw_rotation *rotation, const lw_view *matrix);

#endif
