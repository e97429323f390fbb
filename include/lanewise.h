/* Lanewise: softmax, normalisation and rotary position embedding at the speed of a copy.
 *
 * What holds for every call:
 *
 * - It returns a status. After a failure the outputs are untouched, and lw_last_error() names the
 *   argument, what was given and what was expected.
 * - `context` and `options` may be NULL for the defaults. Start either from its *_INIT.
 * - A struct that begins with its `size` grows at its end. One from an older header gets the
 *   defaults of the fields that it lacks, and one from a newer header gives LW_ERROR_VALUE.
 * - Operands may have any strides and alignment, and each its own float type. Arithmetic is f32, or
 *   f64 where any operand but a RoPE table or matrix is. Each output is rounded once, to nearest.
 * - An output may be exactly x or the residual (the same address, type and strides). Views of
 *   one buffer that share no element, such as column slices, are fine. Any other overlap with an
 *   output is refused.
 * - It is safe from several threads at once, and keeps no pointer.
 *
 * docs/accuracy.md has the error bounds.
 */
#ifndef LANEWISE_H
#define LANEWISE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define LW_VERSION "0.3.0"

#define LW_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors ---------------------------------------------------------------------------------- */

typedef enum lw_status {
    LW_OK = 0,
    LW_ERROR_VALUE = 1,       /* a null pointer, a number out of range, a size that overflows */
    LW_ERROR_TYPE = 2,        /* a type that the argument cannot have */
    LW_ERROR_SHAPE = 3,       /* shapes that do not fit together */
    LW_ERROR_AXIS = 4,        /* an axis that x lacks, or one given twice */
    LW_ERROR_INDEX = 5,       /* a position outside its table */
    LW_ERROR_OVERLAP = 6,     /* an output that shares memory with itself or another operand */
    LW_ERROR_UNSUPPORTED = 7, /* a valid call that this build or device cannot run */
    LW_ERROR_MEMORY = 8,      /* scratch could not be allocated */
    LW_ERROR_DEVICE = 9       /* a device's runtime failed; the outputs may be partly written */
} lw_status;

/* The message of this thread's latest failure, valid until its next one. It starts with the name of
 * the argument at fault and a colon. */
LW_API const char *lw_last_error(void);

/* ---- Tensors --------------------------------------------------------------------------------- */

typedef enum lw_dtype {
    LW_F32 = 0,
    LW_F16 = 1,
    LW_BF16 = 2,
    LW_F64 = 3,
    LW_BOOL = 4, /* one byte, true unless 0; for masks */
    LW_I32 = 5,  /* for positions */
    LW_I64 = 6
} lw_dtype;

typedef enum lw_device_kind {
    LW_CPU = 0,
    LW_CUDA = 1,
    LW_SOPHGO = 2,
    LW_ASCEND = 3,
    LW_DEVICE_KINDS
} lw_device_kind;

typedef struct lw_device {
    lw_device_kind kind;
    int32_t index;
} lw_device;

/* The most dimensions of a tensor. At most 8 may remain once those of size 1 are dropped and
 * neighbours that every operand steps through evenly are merged. */
#define LW_MAX_RANK 32

/* A view of memory that the caller owns. `data` may be NULL only if the tensor is empty. */
typedef struct lw_tensor {
    void *data; /* the element at index 0, ..., 0 */
    lw_dtype dtype;
    int32_t rank;
    const int64_t *shape;
    const int64_t *strides; /* in elements, of any sign; NULL for dense row-major */
    lw_device device;       /* all zero for the CPU */
} lw_tensor;

/* The axes to reduce: LW_AXIS(-1), LW_AXIS(1) | LW_AXIS(2), LW_ALL_AXES or LW_NO_AXIS. The elements
 * that differ only along them form a *row*, so with no axis each element is one. A plain number,
 * such as 1 or -1, is refused. */
typedef uint64_t lw_axes;

/* Axis a is bit 32 + a. Any number out of range maps to a pair of bits that no rank accepts. */
#define LW_AXIS(axis)                                                                              \
    ((axis) >= -LW_MAX_RANK && (axis) < LW_MAX_RANK ? UINT64_C(1) << (((axis) + 32) & 63)          \
                                                    : UINT64_C(0x8000000080000000))
#define LW_ALL_AXES UINT64_C(0xffffffff00000000)
#define LW_NO_AXIS UINT64_C(0x7fffffffffffffff)

/* ---- Context --------------------------------------------------------------------------------- */

/* Runs task(argument, i) once for each i in [0, count), on any threads and in any order, and
 * returns when all have finished. Tasks never wait for each other. */
typedef void lw_parallel_for(void *pool, int32_t count, void (*task)(void *argument, int32_t i),
                             void *argument);

/* Returns `bytes` of device memory that work queued on the context's stream may use, or NULL, which
 * gives LW_ERROR_MEMORY. The caller frees it after the call, in stream order. */
typedef void *lw_scratch_allocator(void *allocator, size_t bytes);

/* Scratch that is enough for any call on the CPU, for each thread that it may use. */
#define LW_SCRATCH_PER_THREAD ((size_t)2 << 20)

typedef struct lw_context {
    size_t size;
    int32_t threads;               /* the most to use; 0 for lw_info's number */
    lw_parallel_for *parallel_for; /* NULL for OpenMP */
    void *pool;                    /* parallel_for's first argument */
    void *scratch;                 /* NULL for a buffer that lives as long as the calling thread */
    size_t scratch_size;           /* in bytes; a call that needs more gives LW_ERROR_MEMORY */
    /* For tensors on a device, where `scratch` is that device's memory: */
    void *stream; /* the cudaStream_t or aclrtStream to queue on; NULL for the default one */
    void *handle; /* Sophgo's bm_handle_t; NULL for one that the library opens */
    /* For a call on a CUDA device that needs scratch, when `scratch` is NULL: called at most once,
     * on the calling thread, before any launch. NULL for the library's pool. */
    lw_scratch_allocator *allocate_scratch;
    void *allocator; /* allocate_scratch's first argument */
} lw_context;

#define LW_CONTEXT_INIT                                                                            \
    { sizeof(lw_context), 0, NULL, NULL, NULL, 0, NULL, NULL, NULL, NULL }

typedef struct lw_info {
    size_t size;
    const char *version;
    const char *isa;  /* the one in use: "avx512bf16", "avx512", "avx2", "neon" or "scalar" */
    const char *isas; /* all that this build can run here, best first, with spaces between */
    int32_t threads;  /* how many a large call uses by default */
    int32_t reserved; /* padding; never read */
} lw_info;

#define LW_INFO_INIT                                                                               \
    { sizeof(lw_info), NULL, NULL, NULL, 0, 0 }

/* The environment variable LANEWISE_ISA, read once, overrides the choice of ISA. If it names none
 * of `isas`, this and every operator give LW_ERROR_UNSUPPORTED. */
LW_API lw_status lw_get_info(lw_info *info);

/* ---- Devices --------------------------------------------------------------------------------- */

/* A call runs on its operands' device, which is the same for all of them. Any memory of that device
 * will do. These functions serve callers who have no other use for its runtime. */

/* "cpu", "cuda", "sophgo" or "ascend"; NULL for no such kind. */
LW_API const char *lw_device_name(lw_device_kind kind);

/* LW_OK if calls can run on the device. If not, lw_last_error() says why. */
LW_API lw_status lw_device_probe(lw_device device);

/* `*data` is NULL if `bytes` is 0. */
LW_API lw_status lw_device_allocate(const lw_context *context, lw_device device, size_t bytes,
                                    void **data);

/* Frees what lw_device_allocate gave. NULL is allowed. */
LW_API lw_status lw_device_free(const lw_context *context, lw_device device, void *data);

/* Copy from and to host memory, after the work on the context's stream, and wait for the copy. */
LW_API lw_status lw_device_write(const lw_context *context, lw_device device, void *to,
                                 const void *from, size_t bytes);
LW_API lw_status lw_device_read(const lw_context *context, lw_device device, void *to,
                                const void *from, size_t bytes);

/* ---- Softmax --------------------------------------------------------------------------------- */

typedef enum lw_masked_rows { LW_MASKED_ROWS_NAN = 0, LW_MASKED_ROWS_ZERO = 1 } lw_masked_rows;

/* The logits are z = softcap * tanh(scale * x / softcap) + mask. */
typedef struct lw_softmax_options {
    size_t size;
    double scale;   /* finite */
    double softcap; /* positive, or 0 for none */
    /* Broadcasts to x as in NumPy. A float mask is added. A boolean one keeps where it is true, and
     * what it excludes is ignored, even NaN. */
    const lw_tensor *mask;
    /* One more logit for each row, unscaled, which joins the sum and is not output. It has x's
     * rank, with size 1 along the reduced axes and wherever it broadcasts. */
    const lw_tensor *sink;
    /* Of Q queries on the last axis but one and K keys on the last, which must be the only one
     * reduced, query q sees keys 0 to q + K - Q. The others are ignored, even NaN. */
    bool causal;
    /* The probabilities of a row whose logits are all -inf: NaN, or 0 (whose logarithm is -inf). */
    lw_masked_rows masked_rows;
} lw_softmax_options;

#define LW_SOFTMAX_OPTIONS_INIT                                                                    \
    { sizeof(lw_softmax_options), 1.0, 0.0, NULL, NULL, false, LW_MASKED_ROWS_NAN }

/* out = exp(z) / sum(exp(z)). A logit of NaN or +inf makes its row NaN. */
LW_API lw_status lw_softmax(const lw_context *context, const lw_tensor *x, lw_axes axes,
                            const lw_softmax_options *options, const lw_tensor *out);

/* out = z - log(sum(exp(z))). */
LW_API lw_status lw_log_softmax(const lw_context *context, const lw_tensor *x, lw_axes axes,
                                const lw_softmax_options *options, const lw_tensor *out);

/* out = log(sum(exp(z))): -inf for a row that is empty or all -inf, +inf for one with +inf and no
 * NaN. Like every statistic, `out` has x's shape with the reduced axes of size 1, or left out. */
LW_API lw_status lw_logsumexp(const lw_context *context, const lw_tensor *x, lw_axes axes,
                              const lw_softmax_options *options, const lw_tensor *out);

/* ---- Mean and variance ----------------------------------------------------------------------- */

/* mean = sum(x) / n and variance = sum((x - mean)^2) / max(n - correction, 0), in f64 arithmetic.
 * Either output may be NULL. Both are NaN for an empty row. */
LW_API lw_status lw_mean_var(const lw_context *context, const lw_tensor *x, lw_axes axes,
                             double correction, const lw_tensor *mean, const lw_tensor *variance);

/* A row's mean is (MEAN + MEAN_TAIL) * 2^EXPONENT, and its M2 = sum((x - mean)^2) is M2 *
 * 4^EXPONENT. The tail keeps the digits that a large mean would lose. The exponent is 0 unless the
 * squares of f64 values near the limits of that type. */
enum { LW_MOMENT_MEAN, LW_MOMENT_MEAN_TAIL, LW_MOMENT_M2, LW_MOMENT_EXPONENT, LW_MOMENTS };

/* The running statistics of rows that come in chunks. With count 0 it is empty, whatever `moments`
 * holds. */
typedef struct lw_welford {
    int64_t count;     /* the values seen in each row */
    lw_tensor moments; /* f64, of shape [LW_MOMENTS] followed by the shape of a statistic */
} lw_welford;

/* Adds a chunk of each row, of any length, to `state`. */
LW_API lw_status lw_welford_update(const lw_context *context, const lw_tensor *chunk, lw_axes axes,
                                   lw_welford *state);

/* Adds all that `other` has seen to `state`, by Chan's formula. Their moments have one shape. */
LW_API lw_status lw_welford_merge(const lw_context *context, const lw_welford *other,
                                  lw_welford *state);

typedef enum lw_statistic {
    LW_MEAN = 0,
    LW_M2 = 1,
    LW_VARIANCE = 2, /* M2 / max(count - parameter, 0) */
    LW_RSTD = 3      /* 1 / sqrt(M2 / count + parameter) */
} lw_statistic;

/* Writes one statistic of each row. `out` has the shape of the moments, less their first axis. */
LW_API lw_status lw_welford_read(const lw_context *context, const lw_welford *state,
                                 lw_statistic statistic, double parameter, const lw_tensor *out);

/* ---- Welford by lanes ------------------------------------------------------------------------ */

/* For callers who tile the reduced axis themselves: a row comes in chunks of `count` values, and
 * lane j keeps the f32 statistics of each chunk's value j. Start both arrays, which are in host
 * memory, from zero. */
typedef struct lw_lanes {
    int64_t count;
    float *mean;
    float *m2;
} lw_lanes;

typedef enum lw_other_lanes { LW_OTHER_LANES_COPY = 0, LW_OTHER_LANES_SKIP = 1 } lw_other_lanes;

/* For the first `length` lanes, with x from `chunk` (f32, f16 or bf16) and r = 1/i for chunk i:
 *
 *     d = x - mean;  mean += d * r;  m2 += d * (x - mean)
 *
 * The other lanes are copied to `out` or left unwritten, and `chunk` needs no values for them.
 * `out` may be `in`. */
LW_API lw_status lw_lanes_update(const void *chunk, lw_dtype dtype, int64_t length, float r,
                                 const lw_lanes *in, lw_other_lanes others, const lw_lanes *out);

/* How many values each lane has seen: per_lane[j] if that is given, or else `head` in the first
 * `head_lanes` lanes and `tail` in the others. For equal counts, set `tail` alone. */
typedef struct lw_lane_counts {
    int64_t head_lanes;
    int64_t head;
    int64_t tail;
    const int64_t *per_lane;
} lw_lane_counts;

/* Merges the lanes into one mean and variance (M2 / n), in f64 arithmetic. A lane with a count of 0
 * is not read. Both are NaN if no lane has a value. */
LW_API lw_status lw_lanes_finalize(const lw_lanes *lanes, const lw_lane_counts *counts, float *mean,
                                   float *variance);

/* ---- Normalisation --------------------------------------------------------------------------- */

typedef struct lw_norm_options {
    size_t size;
    double eps; /* finite, 0 or more */
    /* Each has x's rank, with size 1 to broadcast, or lies along the reduced axes in ascending
     * order. */
    const lw_tensor *weight;
    const lw_tensor *bias;
    double weight_offset; /* added to the weight, if there is one, in the arithmetic's precision */
    /* Both or neither, of x's shape. x + residual is rounded and written to `sum`, which may be
     * `residual`, and that sum is normalised in x's place. */
    const lw_tensor *residual;
    const lw_tensor *sum;
    /* For lw_layer_norm alone. `stats` stands in for x's own statistics, so that x can be one chunk
     * of longer rows. `stats_out` receives the statistics that were used. */
    const lw_welford *stats;
    lw_welford *stats_out;
} lw_norm_options;

#define LW_LAYER_NORM_OPTIONS_INIT                                                                 \
    { sizeof(lw_norm_options), 1e-5, NULL, NULL, 0.0, NULL, NULL, NULL, NULL }
#define LW_RMS_NORM_OPTIONS_INIT                                                                   \
    { sizeof(lw_norm_options), 1e-6, NULL, NULL, 0.0, NULL, NULL, NULL, NULL }
#define LW_GROUP_NORM_OPTIONS_INIT LW_LAYER_NORM_OPTIONS_INIT

/* out = (x - mean) / sqrt(variance + eps) * (weight + weight_offset) + bias. */
LW_API lw_status lw_layer_norm(const lw_context *context, const lw_tensor *x, lw_axes axes,
                               const lw_norm_options *options, const lw_tensor *out);

/* out = x / sqrt(mean(x^2) + eps) * (weight + weight_offset) + bias. */
LW_API lw_status lw_rms_norm(const lw_context *context, const lw_tensor *x, lw_axes axes,
                             const lw_norm_options *options, const lw_tensor *out);

/* LayerNorm of x [N, C, ...] over each sample's `groups` runs of C / groups channels, in any memory
 * format. The weight and bias have shape [C], or x's rank. */
LW_API lw_status lw_group_norm(const lw_context *context, const lw_tensor *x, int64_t groups,
                               const lw_norm_options *options, const lw_tensor *out);

/* ---- Rotary position embedding --------------------------------------------------------------- */

/* Within a block of width w, pair i is elements (i, i + w/2), or (2i, 2i + 1). */
typedef enum lw_pairing {
    LW_AS_READ = -1, /* for an output */
    LW_HALF = 0,
    LW_INTERLEAVED = 1
} lw_pairing;

/* The longest last axis that RoPE takes. */
#define LW_MAX_ROTATION 16384

/* A pair (a, b) becomes (a * cos - b * sin, b * cos + a * sin). */
typedef struct lw_rotation_options {
    size_t size;
    lw_pairing pairing; /* where a pair is read */
    lw_pairing output;  /* where it is written */
    int64_t start;      /* elements outside [start, start + length) are copied */
    int64_t length;     /* even; -1 for the sum of the blocks, or else all from `start` on */
    /* Even widths that add up to `length` and each pair within themselves; none for one block. */
    const int64_t *blocks;
    int64_t block_count;
} lw_rotation_options;

#define LW_ROTATION_OPTIONS_INIT                                                                   \
    { sizeof(lw_rotation_options), LW_HALF, LW_AS_READ, 0, -1, NULL, 0 }

/* A prepared rotation. It never changes, so threads may share it. */
typedef struct lw_rotation lw_rotation;

/* Prepares a rotation for a last axis of `dim` elements. */
LW_API lw_status lw_rotation_create(int64_t dim, const lw_rotation_options *options,
                                    lw_rotation **rotation);

/* Prepares out = x * cos + (x @ matrix) * sin from a copy of a square float matrix in host memory.
 * A signed permutation runs as shuffles, and any other matrix as a dense product. */
LW_API lw_status lw_rotation_from_matrix(const lw_tensor *matrix, lw_rotation **rotation);

/* How many elements the rotation turns. */
LW_API int64_t lw_rotation_length(const lw_rotation *rotation);

/* Writes M for the turned range to `out` [length, length], in host memory. A rotation that writes
 * another pairing than it reads has no such matrix, and gives LW_ERROR_VALUE. */
LW_API lw_status lw_rotation_matrix(const lw_rotation *rotation, const lw_tensor *out);

/* Frees a rotation. NULL is allowed. Work that is queued on a device, or captured, may outlive it.
 */
LW_API void lw_rotation_destroy(lw_rotation *rotation);

typedef struct lw_rope_options {
    size_t size;
    lw_pairing pairing;          /* turns the whole last axis, unless there is a `rotation` */
    const lw_rotation *rotation; /* for blocks, a part of the axis or a matrix */
    /* The tables have an entry for each pair, rather than for each turned element of the output. */
    bool per_pair;
    /* i32 or i64, of x's rank less one, with size 1 to broadcast. Each picks a row of the tables,
     * which are then [P, width]. */
    const lw_tensor *positions;
    /* M itself, in place of `pairing` and `rotation`: a square float matrix on x's device. The CPU
     * analyses it in each call, as lw_rotation_from_matrix does once. CUDA reads it in stream
     * order, always as a dense product, so without `per_pair`. Other devices reject it. */
    const lw_tensor *matrix;
} lw_rope_options;

#define LW_ROPE_OPTIONS_INIT                                                                       \
    { sizeof(lw_rope_options), LW_HALF, NULL, false, NULL, NULL }

/* out = x * cos + (x @ M) * sin along the last axis. The tables have x's rank, with size 1 to
 * broadcast on any axis but the last. */
LW_API lw_status lw_rope(const lw_context *context, const lw_tensor *x, const lw_tensor *cos,
                         const lw_tensor *sin, const lw_rope_options *options,
                         const lw_tensor *out);

/* lw_rms_norm along the last axis, then lw_rope, in one pass and with no rounding between them.
 * `norm` gives eps, weight and weight_offset, and nothing else. */
LW_API lw_status lw_rms_norm_rope(const lw_context *context, const lw_tensor *x,
                                  const lw_norm_options *norm, const lw_tensor *cos,
                                  const lw_tensor *sin, const lw_rope_options *options,
                                  const lw_tensor *out);

typedef struct lw_rope_tables_options {
    size_t size;
    double base; /* pair i of a section of width w has the frequency base^(-2i / w) */
    /* The caller's frequencies instead: floats, one for each pair. */
    const lw_tensor *frequencies;
    /* For several position axes: the even widths, adding up to `dim`, that each of them turns. The
     * last axis of `positions` then has `section_count` entries. None for one axis. */
    const int64_t *sections;
    int64_t section_count;
    /* The tables' layout, as in lw_rope_options. A rotation must turn `dim` elements in pairs. */
    lw_pairing pairing;
    const lw_rotation *rotation;
    bool per_pair;
    char reserved[7]; /* padding; never read */
} lw_rope_tables_options;

#define LW_ROPE_TABLES_OPTIONS_INIT                                                                \
    {                                                                                              \
        sizeof(lw_rope_tables_options), 10000.0, NULL, NULL, 0, LW_HALF, NULL, false, { 0 }        \
    }

/* The cosine and sine of position * frequency, computed in f64 and rounded once. Positions are
 * integers or floats. The tables have their shape, less the axis of sections, followed by `dim`, or
 * dim / 2 with `per_pair`. */
LW_API lw_status lw_rope_tables(const lw_context *context, const lw_tensor *positions, int64_t dim,
                                const lw_rope_tables_options *options, const lw_tensor *cos,
                                const lw_tensor *sin);

/* ---- Gradients ------------------------------------------------------------------------------- */

/* The gradients of some loss with respect to a call's operands, each in its operand's shape and any
 * float type. A backward function takes the forward call's axes and options, and overwrites the
 * gradients that are not NULL. None of those may overlap an input.
 *
 * The gradient of an operand that broadcasts is summed in an order that does not depend on the
 * threads. That may take more scratch than LW_SCRATCH_PER_THREAD: see docs/c.md. */
typedef struct lw_gradients {
    size_t size;
    /* Read: */
    const lw_tensor *out; /* required */
    const lw_tensor *sum; /* of a norm's x + residual, where that is used elsewhere too */
    /* Written: */
    const lw_tensor *x; /* required; a residual's gradient is the same */
    const lw_tensor *weight, *bias;
    const lw_tensor *mask, *sink;
} lw_gradients;

#define LW_GRADIENTS_INIT                                                                          \
    { sizeof(lw_gradients), NULL, NULL, NULL, NULL, NULL, NULL, NULL }

/* These two work from `out`, the forward call's result, if it is given and is enough, and else from
 * `x`. It is not enough with a softcap, or for the sink's gradient. Either may be NULL otherwise.
 *
 * A logit whose probability is 0, or whose log-probability is -inf, gets a gradient of 0, and that
 * of its output is ignored, even NaN. From `x`, a log-probability never overflows to -inf. */
LW_API lw_status lw_softmax_backward(const lw_context *context, const lw_tensor *x, lw_axes axes,
                                     const lw_softmax_options *options, const lw_tensor *out,
                                     const lw_gradients *gradients);
LW_API lw_status lw_log_softmax_backward(const lw_context *context, const lw_tensor *x,
                                         lw_axes axes, const lw_softmax_options *options,
                                         const lw_tensor *out, const lw_gradients *gradients);

LW_API lw_status lw_logsumexp_backward(const lw_context *context, const lw_tensor *x, lw_axes axes,
                                       const lw_softmax_options *options,
                                       const lw_gradients *gradients);

/* Either of the two gradients that are read may be NULL for 0. */
LW_API lw_status lw_mean_var_backward(const lw_context *context, const lw_tensor *x, lw_axes axes,
                                      double correction, const lw_tensor *mean_gradient,
                                      const lw_tensor *variance_gradient,
                                      const lw_tensor *x_gradient);

/* `x` is what was normalised: the sum, if there was a residual. Its statistics are found again,
 * unless the options have `stats`, which count as constants. The options' bias, residual, sum and
 * stats_out are not read. */
LW_API lw_status lw_layer_norm_backward(const lw_context *context, const lw_tensor *x, lw_axes axes,
                                        const lw_norm_options *options,
                                        const lw_gradients *gradients);
LW_API lw_status lw_rms_norm_backward(const lw_context *context, const lw_tensor *x, lw_axes axes,
                                      const lw_norm_options *options,
                                      const lw_gradients *gradients);
LW_API lw_status lw_group_norm_backward(const lw_context *context, const lw_tensor *x,
                                        int64_t groups, const lw_norm_options *options,
                                        const lw_gradients *gradients);

/* x_gradient = out_gradient * cos + (out_gradient * sin) @ M^T. It may be exactly out_gradient. */
LW_API lw_status lw_rope_backward(const lw_context *context, const lw_tensor *out_gradient,
                                  const lw_tensor *cos, const lw_tensor *sin,
                                  const lw_rope_options *options, const lw_tensor *x_gradient);

#ifdef __cplusplus
}
#endif

#endif
