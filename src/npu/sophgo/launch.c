/* The chips and the kernels as the planner sees them, with costs from the vendor's cycle model. */
#include "npu/sophgo/launch.h"

#include "core/integers.h"

#include <string.h>

/* A chip's core has one thread, and a module of its own. */
#ifndef LW_SOPHGO_PER_THREAD
#define LW_SOPHGO_PER_THREAD _Thread_local
#endif

const lw_npu_chip lw_bm1684x = {.cores = 1,
                                .lanes = 64,
                                .scratchpad = 256 << 10,
                                .alignment = 64,
                                .bank = 16 << 10,
                                .granule = 1,
                                .most = {LW_SOPHGO_MOST, LW_SOPHGO_MOST, LW_SOPHGO_MOST},
                                .most_stride = INT32_MAX / 4,
                                .vector = 16,
                                .load_rate = 54,
                                .store_rate = 41,
                                .shortest_run = 256,
                                .channels = 4,
                                .interleave = 4096};

/* A launch runs on one of its two cores. */
const lw_npu_chip lw_bm1688 = {.cores = 1,
                               .lanes = 32,
                               .scratchpad = 128 << 10,
                               .alignment = 16,
                               .bank = 8 << 10,
                               .granule = 1,
                               .most = {LW_SOPHGO_MOST, LW_SOPHGO_MOST, LW_SOPHGO_MOST},
                               .most_stride = INT32_MAX / 4,
                               .vector = 4,
                               .load_rate = 26.7F,
                               .store_rate = 26.7F,
                               .shortest_run = 80,
                               .latency = 230};

/* The model charges nothing to issue an instruction. A chip does, so a tie goes to larger tiles. */
enum { TILE_CYCLES = 40 };

enum { F32 = sizeof(float), RING = 24, REMEMBERED = 16 };

static lw_npu_kernel elementwise(const lw_npu_layout *layout) {
    lw_npu_kernel kernel = {.tile_cycles = TILE_CYCLES};
    kernel.need[LW_SOPHGO_WORK] = (lw_npu_need){.follows = LW_NPU_TILE, .item = F32, .copies = 3};
    for (int i = 0; i < 2; i++) {
        const lw_npu_operand *operand = &layout->operand[LW_NPU_WEIGHT + i];
        kernel.need[LW_SOPHGO_READY + i] = (lw_npu_need){
            .follows = lw_npu_axes_of(operand), .item = F32, .copies = operand->item != 0};
    }
    return kernel;
}

static lw_npu_kernel reducing(const lw_npu_chip *chip, const lw_npu_layout *layout, int state) {
    lw_npu_kernel kernel = elementwise(layout);
    const int32_t rows = lw_npu_row_axes(layout);
    kernel.keeps_chunks = true;
    kernel.need[LW_SOPHGO_STATE] = (lw_npu_need){.follows = rows, .item = F32, .each_level = state};
    kernel.need[LW_SOPHGO_RING] = (lw_npu_need){.follows = rows, .item = F32, .copies = RING};
    kernel.need[LW_SOPHGO_TRADE] =
        (lw_npu_need){.follows = rows, .item = F32, .extra = chip->lanes * F32, .copies = 3};
    return kernel;
}

/* All that a plan depends on. Padding that differs can only make a search happen again. */
typedef struct question {
    lw_npu_chip chip;
    lw_npu_kernel kernel;
    lw_npu_layout layout; /* with no addresses */
} question;

/* A search can take longer than a small kernel, and a model repeats a few shapes. */
static LW_SOPHGO_PER_THREAD struct {
    struct {
        question asked;
        lw_npu_plan plan;
    } entry[REMEMBERED];
    int oldest;
} recent;

static bool make_plan(const lw_npu_chip *chip, const lw_npu_kernel *kernel, lw_npu_plan *plan) {
    const lw_npu_layout layout = plan->layout;
    question asked = {*chip, *kernel, layout};
    for (int o = 0; o < LW_NPU_OPERANDS; o++)
        asked.layout.operand[o].address = 0;
    for (int i = 0; i < REMEMBERED; i++)
        if (memcmp((const char *)&recent.entry[i].asked, (const char *)&asked, sizeof asked) == 0) {
            *plan = recent.entry[i].plan;
            plan->layout = layout;
            return true;
        }
    if (!lw_npu_make_plan(chip, kernel, &layout, plan))
        return false;
    recent.entry[recent.oldest].asked = asked;
    recent.entry[recent.oldest].plan = *plan;
    recent.oldest = (recent.oldest + 1) % REMEMBERED;
    return true;
}

bool lw_sophgo_plan_softmax(const lw_npu_chip *chip, lw_sophgo_softmax_args *args) {
    lw_npu_kernel kernel = reducing(chip, &args->plan.layout, LW_SOPHGO_SOFTMAX_STATE);
    kernel.need[LW_SOPHGO_CONSTANTS] =
        (lw_npu_need){.item = LW_SOPHGO_POLYNOMIAL_BYTES, .copies = 3};
    kernel.element_cycles = args->logarithms ? 23 : 18;
    kernel.row_cycles = 70;
    return make_plan(chip, &kernel, &args->plan);
}

bool lw_sophgo_plan_norm(const lw_npu_chip *chip, lw_sophgo_norm_args *args) {
    lw_npu_kernel kernel = reducing(chip, &args->plan.layout, LW_SOPHGO_NORM_STATE);
    kernel.element_cycles = args->form == LW_SOPHGO_RMS_NORM ? 9 : 15;
    kernel.pass_cycles = kernel.element_cycles * 3 / 4;
    kernel.row_cycles = 110;
    return make_plan(chip, &kernel, &args->plan);
}

bool lw_sophgo_plan_rope(const lw_npu_chip *chip, lw_sophgo_rope_args *args) {
    const lw_npu_layout *layout = &args->plan.layout;
    lw_npu_kernel kernel = args->terms ? reducing(chip, layout, 0) : elementwise(layout);
    kernel.whole_rows = true;
    kernel.element_cycles = 8;
    if (args->terms) {
        const int32_t rows = lw_npu_row_axes(layout);
        const int32_t narrow = (int32_t)lw_round_up(2 * args->length, chip->alignment);
        const int32_t wide = (int32_t)lw_round_up(F32 * args->length, chip->alignment);
        /* So that all lanes' rows together stay within an instruction's limit. */
        const int32_t least = (int32_t)((int64_t)chip->scratchpad * chip->lanes / LW_SOPHGO_MOST);
        kernel.need[LW_SOPHGO_CONSTANTS] =
            (lw_npu_need){.item = narrow * (int32_t)lw_ceil_div(args->length, chip->lanes),
                          .copies = args->terms};
        kernel.need[LW_SOPHGO_FACTOR] = (lw_npu_need){.follows = rows, .item = narrow, .copies = 1};
        kernel.need[LW_SOPHGO_PRODUCT] =
            (lw_npu_need){.follows = rows, .item = (int32_t)lw_max(wide, least), .copies = 1};
        kernel.element_cycles += 4 + args->terms * args->length / 8;
    }
    return make_plan(chip, &kernel, &args->plan);
}
