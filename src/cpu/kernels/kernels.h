/* What the kernels offer. A kernel sees one tile: lines of neighbouring elements that fit in cache.
 * It checks nothing, and knows nothing of shapes or threads. */
#ifndef LW_CPU_KERNELS_KERNELS_H
#define LW_CPU_KERNELS_KERNELS_H

#include "core/backend.h"
#include "core/stats.h"

enum {
    LW_CACHE_LINE = 64,
    LW_MAX_LANES = 16,
    LW_SHORT_LINE = 16 * LW_MAX_LANES, /* a longer one is summed in strides on every ISA */
    LW_BAND = 4, /* long lines that are written together, to share the loads of their weights */
    LW_BANDED_VECTORS = 8,    /* lines of up to so many vectors go in taller bands, */
    LW_SHORT_TERMS_BAND = 16, /* of this many if their terms are summed */
    LW_TERM_GROUP = 64,       /* lines whose terms a norm's gradient may add to one partial sum */
    LW_TILE_ROWS = 1024,      /* the most rows in a tile */
    /* Statistics travel in planes: arrays of the arithmetic's type with an entry for each row of
     * the tile. The padding keeps one row's entries in different cache sets. */
    LW_PLANE_BYTES = 8 * LW_TILE_ROWS + 5 * LW_CACHE_LINE,
    LW_PLANES = 10,
    LW_GRADIENT_PLANE = 6, /* the first that forward kernels leave alone, up to the last but one */
    LW_ERROR_PLANES = 4,   /* after those: the rounding errors of sums across the vector */
    LW_PLANES_BYTES = (LW_PLANES + LW_ERROR_PLANES) * LW_PLANE_BYTES
};

typedef struct lw_tile {
    int64_t lines, width;
    bool across; /* each column is a part of a row, rather than each line */
} lw_tile;

static inline int64_t lw_tile_rows(lw_tile tile) { return tile.across ? tile.width : tile.lines; }
static inline int64_t lw_tile_length(lw_tile tile) { return tile.across ? tile.lines : tile.width; }

/* One operand's share of a tile. */
typedef struct lw_panel {
    char *data;
    int64_t pitch; /* bytes from line to line */
    union {
        int64_t ahead; /* bytes from an element to the one to prefetch meanwhile, or 0 for none */
        int64_t group_pitch; /* of terms with no pitch: bytes from one LW_TERM_GROUP to the next */
    };
    lw_dtype dtype;
    bool staged;  /* it is a copy, in scratch */
    bool uniform; /* an input with one value for each line */
    bool gaps;    /* lines lie apart, so that the end of each needs a prefetch of its own */
    bool stream;  /* an output to be written past the cache */
} lw_panel;

static inline void lw_skip_lines(lw_panel *panel, int64_t lines) {
    if (panel->data)
        panel->data += lines * panel->pitch;
}

/* D, as core/backend.h defines it, is dot / scale. */
typedef struct lw_softmax_gradient_stats {
    lw_exp_sum sum;
    double dot, scale;
} lw_softmax_gradient_stats;

typedef struct lw_norm_gradient_stats {
    lw_comoments comoments;
    int exponent;        /* the two sums of the gradient are in units of 2^exponent */
    bool needs_fallback; /* as cpu/norm_fallback.h describes */
} lw_norm_gradient_stats;

/* One row's statistics in f64, to be merged. */
typedef union lw_stats {
    lw_exp_sum exp_sum;
    lw_moments moments;
    lw_softmax_gradient_stats softmax_gradient; /* these two begin with those */
    lw_norm_gradient_stats norm_gradient;
} lw_stats;

/* Whether softmax_reduce is to write `out` for the tile before. */
typedef enum lw_postponement {
    LW_NOTHING_POSTPONED,
    LW_POSTPONED,
    LW_POSTPONED_OFF_LINE /* to be streamed, in long lines that do not start on cache lines */
} lw_postponement;

typedef struct lw_softmax_tile {
    const lw_softmax_args *args;
    lw_tile shape;
    lw_panel x, mask, out; /* the mask's data may be NULL */
    bool sink, causal;     /* whether their planes are filled */
    bool whole_rows;
    bool saturates;            /* only a logit of -inf gets a log-probability of -inf */
    lw_postponement postponed; /* reduce clears it */
    bool wary;                 /* reduce's hint to itself: the last tile needed its maxima */
    double unit;               /* logits count in this power of two, so that none overflows */
    void *kept;                /* what reduce leaves for apply: lw_kept_count reals, or NULL */
} lw_softmax_tile;

/* The planes that softmax is given: how many of its elements each row sees, and its sink. */
enum { LW_VISIBLE_PLANE = 0, LW_SINK_PLANE = LW_PLANES - 1 };

/* The exponentials behind probabilities count in 2^-LW_HEADROOM. */
enum { LW_HEADROOM = 28 };

/* Lines padded to whole vectors, and an entry for each row. */
static inline int64_t lw_kept_count(lw_tile tile) {
    return tile.lines * ((tile.width + LW_MAX_LANES - 1) & -LW_MAX_LANES) +
           ((lw_tile_rows(tile) + LW_MAX_LANES - 1) & -LW_MAX_LANES);
}

/* A norm's planes, which cpu/kernels/deviations.h defines. RMSNorm's give x * scale * gain. */
enum {
    LW_SCALE_PLANE,
    LW_PIVOT_PLANE,
    LW_GAIN_PLANE,
    LW_SHIFT_PLANE,
    LW_SPREAD_PLANE,
    LW_OFFSET_PLANE,
    LW_RANGE_FLAG_PLANE = LW_GRADIENT_PLANE + 2, /* 1 if a gradient may be out of range, else 0 */
    LW_PEAK_PLANE
};

/* The planes of softmax's gradient: D times a power of two, and that factor. */
enum { LW_DOT_PLANE = LW_GRADIENT_PLANE, LW_DOT_SCALE_PLANE };

typedef struct lw_norm_tile {
    const lw_norm_args *args;
    lw_tile shape;
    lw_panel x, out;
    lw_panel weight, bias; /* in the arithmetic's type or x's; their data may be NULL */
    bool plain;            /* reduce's word to apply: no row has a scale or a pivot */
    bool unbanded;         /* apply is to write each line by itself */
} lw_norm_tile;

/* What a gradient's kernels get besides the forward tile. */
typedef struct lw_gradient_tile {
    lw_panel grad;     /* of the output; its data is NULL for a log-sum */
    lw_panel residual; /* a norm's, to be added; its data may be NULL */
    lw_panel y, out;   /* softmax's output, in reals or x's type, and x's gradient */
    lw_panel terms[2]; /* of a weight and a bias, or of a mask, as cpu/sums.h describes them */
    /* Some row has a dot scale other than 1 (softmax), or needs the fallback (norms). */
    bool out_of_range;
} lw_gradient_tile;

/* Whole rows, in two dimensions. A token's heads share their tables. */
typedef struct lw_rope_tile {
    const lw_rotation *rotation;
    bool per_pair;
    bool backward;            /* `rotation` is the transpose, and the tables go with x */
    int64_t tokens, heads;    /* one head, unless the rotation is in pairs */
    lw_panel x, out;          /* with a line for each head of the first token */
    int64_t x_step, out_step; /* bytes from token to token */
    lw_panel cos, sin;        /* in the arithmetic's type or x's, with a line for each token */
    const int64_t *positions; /* or else each token's line */
    void *scratch;            /* for a matrix: room for x as doubles, padded as the rotation is */
} lw_rope_tile;

typedef struct lw_rope_norm {
    const void *planes;    /* RMSNorm's */
    int64_t plane_step[2]; /* entries from token to token, and from head to head */
    lw_panel weight;       /* one line, in the arithmetic's type or x's */
    double weight_offset;
} lw_rope_norm;

/* Each position times each frequency, with a line of results for each position. Whole vectors are
 * read and written, up to LW_MAX_LANES past the last frequency. */
typedef struct lw_angles {
    const double *positions, *frequencies;
    int64_t lines, width, pitch;
    bool twice; /* each result is written twice in a row */
} lw_angles;

typedef struct lw_grid {
    char *data;
    lw_dtype dtype;
    int64_t stride[2]; /* in bytes */
    bool stream;       /* a target to be written past the cache */
} lw_grid;

typedef struct lw_kernels {
    int lanes;
    bool can_stream;

    /* Reduce fills the planes from a tile. Apply writes a tile, given the planes of its whole rows.
     * In between, widen and narrow carry the planes to f64 and back, for merging. */
    void (*softmax_reduce)(lw_softmax_tile *, void *planes);
    void (*softmax_apply)(const lw_softmax_tile *, void *planes);
    /* Apply's first half. The next reduce of the same shape can then write what is kept. */
    void (*softmax_factors)(const lw_softmax_tile *, void *planes);
    const void *(*softmax_log_sum)(double unit, int64_t rows, void *planes); /* gives a plane */
    void (*softmax_widen)(const void *planes, int64_t rows, lw_stats *);
    void (*softmax_narrow)(const lw_stats *, int64_t rows, void *planes);

    void (*norm_reduce)(lw_norm_tile *, void *planes);
    void (*norm_apply)(const lw_norm_tile *, void *planes);
    /* Both at once, a line at a time, up to the first that is not plain. Gives how many it did. */
    int64_t (*norm_lines)(const lw_norm_tile *);
    void (*norm_widen)(const void *planes, int64_t rows, int64_t length, lw_stats *);
    bool (*norm_narrow)(const lw_stats *, int64_t rows, double eps,
                        void *planes); /* gives `plain` */

    /* These keep their sums from LW_GRADIENT_PLANE on. A norm's widen and narrow follow its own. */
    void (*softmax_gradient_reduce)(const lw_softmax_tile *, lw_gradient_tile *, void *planes);
    void (*softmax_gradient_apply)(const lw_softmax_tile *, const lw_gradient_tile *, void *planes);
    /* Those that return a bool fill LW_RANGE_FLAG_PLANE, and say whether any flag is set. */
    bool (*norm_gradient_reduce)(lw_norm_tile *, const lw_gradient_tile *, void *planes);
    void (*norm_gradient_apply)(const lw_norm_tile *, const lw_gradient_tile *, void *planes);
    void (*norm_gradient_settle)(const lw_norm_args *, int64_t rows, int64_t length,
                                 void *planes); /* once for whole rows, before apply */
    void (*norm_gradient_widen)(const void *planes, int64_t rows, lw_stats *);
    bool (*norm_gradient_narrow)(const lw_stats *, int64_t rows, int64_t length, void *planes);
    /* Fills LW_PEAK_PLANE with max |gradient * weight|, which no underflow makes 0. */
    void (*norm_gradient_peaks)(const lw_norm_tile *, const lw_gradient_tile *, void *planes);
    /* Makes norm_apply write a * of_mean + b * of_variance * (x - mean), for a and b in the first
     * two gradient planes. */
    bool (*mean_var_gains)(int64_t rows, double of_mean, double of_variance, void *planes);

    void (*rope_pairs)(const lw_rope_tile *);
    void (*rope_matrix)(const lw_rope_tile *);
    void (*rope_normed)(const lw_rope_tile *, const lw_rope_norm *); /* in variants for one type */

    /* Writes the sum to `echo` too, unless its data is NULL. */
    void (*add)(lw_tile, const lw_panel *a, const lw_panel *b, const lw_panel *sum,
                const lw_panel *echo);
    /* Of reals, into a plane. In variants for any type. */
    void (*sum_lines)(lw_tile, const lw_panel *, void *plane);
    /* Adds f64 terms to `totals`, and the rounding errors to `errors`. In the variant for any type
     * in f64. */
    void (*add_compensated)(int64_t count, const double *terms, double *totals, double *errors);
    /* Copies and converts count[0] by count[1] elements. */
    void (*move)(const int64_t count[2], const lw_grid *from, const lw_grid *to);

    /* In f32 variants. */
    void (*lanes_update)(const void *chunk, lw_dtype, int64_t length, float r, const lw_lanes *in,
                         const lw_lanes *out);
    /* In the variant for any type in f64. */
    void (*cos_sin)(const lw_angles *, double *cosines, double *sines);
} lw_kernels;

#endif
