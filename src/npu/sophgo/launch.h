/* What the host and the device agree on: each kernel's argument, and its buffers. */
#ifndef LW_SOPHGO_LAUNCH_H
#define LW_SOPHGO_LAUNCH_H

#include "lanewise_sophgo.h"
#include "npu/numbers.h"
#include "npu/planner.h"

/* The largest size of an instruction's dimension. */
enum { LW_SOPHGO_MOST = 65535 };

extern const lw_npu_chip lw_bm1684x, lw_bm1688;

enum {
    /* Three tiles of f32. An instruction is half as fast if it writes to a bank that it reads. */
    LW_SOPHGO_WORK = LW_NPU_OPERANDS,
    /* The weight and the bias, or the tables, in f32 and on every lane. */
    LW_SOPHGO_READY,
    /* One value a row: each level's statistics, and a ring for what is worked out from them. */
    LW_SOPHGO_STATE = LW_SOPHGO_READY + 2,
    LW_SOPHGO_RING,
    /* Three for the statistics that lanes trade. */
    LW_SOPHGO_TRADE,
    /* Polynomials, or RoPE's matrix. */
    LW_SOPHGO_CONSTANTS,
    /* The matrix unit's operand and its result. */
    LW_SOPHGO_FACTOR,
    LW_SOPHGO_PRODUCT
};

enum { LW_SOPHGO_SOFTMAX_STATE = 2, LW_SOPHGO_NORM_STATE = 4, LW_SOPHGO_POLYNOMIAL_BYTES = 64 };

typedef struct lw_sophgo_softmax_args {
    lw_npu_plan plan;
    lw_npu_scale scale;
    bool logarithms, zero_masked_rows;
} lw_sophgo_softmax_args;

typedef enum lw_sophgo_norm_form {
    LW_SOPHGO_RMS_NORM,
    LW_SOPHGO_LAYER_NORM,
    LW_SOPHGO_MEAN_VAR
} lw_sophgo_norm_form;

typedef struct lw_sophgo_norm_args {
    lw_npu_plan plan;
    int32_t form;
    float eps, least_unit, weight_offset;
    float divisor_inverse; /* from M2 to the variance */
} lw_sophgo_norm_args;

/* Output elements to, to + to_step, ... of a rotation that has one term for each. */
typedef struct lw_sophgo_run {
    uint16_t count, to;
    uint16_t straight, crossed; /* where the factors of cos and of sin start in x */
    uint16_t pair;              /* where their entries start in tables with one for each pair */
    uint8_t to_step;
    int8_t from_step; /* negative if the factors of sin are negated */
} lw_sophgo_run;

/* As many as a launch's 4096 bytes have room for. */
enum { LW_SOPHGO_RUNS = 224 };

/* M is either runs of local copies, or `terms` matrices [length, length] that add up to it. */
typedef struct lw_sophgo_rope_args {
    lw_npu_plan plan;
    int32_t start, length;
    bool per_pair, moves_straight;
    int32_t terms, term_dtype;
    uint64_t matrix;
    float headroom; /* a power of two to which x can be raised with no overflow in x @ M */
    int32_t run_count;
    lw_sophgo_run run[LW_SOPHGO_RUNS];
} lw_sophgo_rope_args;

/* Each fills in the plan, from its layout and the other members. False if no tile fits. */
bool lw_sophgo_plan_softmax(const lw_npu_chip *chip, lw_sophgo_softmax_args *args);
bool lw_sophgo_plan_norm(const lw_npu_chip *chip, lw_sophgo_norm_args *args);
bool lw_sophgo_plan_rope(const lw_npu_chip *chip, lw_sophgo_rope_args *args);

#endif
