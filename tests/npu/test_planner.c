/* Properties of layouts and plans, on problems and chips drawn from a seed.
 *
 * Usage: test_planner [FIRST_SEED [COUNT]] */
#include "core/integers.h"
#include "npu/layout.h"
#include "npu/sophgo/launch.h"

#include <stdio.h>
#include <stdlib.h>

static uint64_t seed, generator;

static void require(bool held, const char *text, int line) {
    if (held)
        return;
    printf("%s:%d: with seed %llu, not so: %s\n", __FILE__, line, (unsigned long long)seed, text);
    exit(1);
}

#define REQUIRE(condition) require(condition, #condition, __LINE__)

/* ---- Drawing --------------------------------------------------------------------------------- */

static int64_t below(int64_t n) {
    generator = generator * 6364136223846793005U + 1442695040888963407U;
    return (int64_t)(generator >> 24) % n;
}

/* From 1 to `most`, with a roughly uniform logarithm. */
static int64_t up_to(int64_t most) {
    return 1 + below(lw_max(1, most >> below(64 - __builtin_clzll((uint64_t)most))));
}

/* Many cores with one flat scratchpad each, like an Ascend 910B. */
static const lw_npu_chip many_cores = {.cores = 40,
                                       .lanes = 1,
                                       .scratchpad = 184 << 10,
                                       .alignment = 32,
                                       .granule = 64,
                                       .most = {1, 255, 16320},
                                       .most_stride = INT32_MAX,
                                       .vector = 64,
                                       .load_rate = 30,
                                       .store_rate = 30,
                                       .shortest_run = 512,
                                       .latency = 200};

static lw_npu_chip draw_chip(void) {
    const lw_npu_chip *const known[] = {&lw_bm1684x, &lw_bm1688, &many_cores};
    lw_npu_chip chip = *known[below(3)];
    if (below(3)) { /* small enough for small problems to need many tiles */
        chip.cores = (int32_t)up_to(7);
        chip.lanes = (int32_t)up_to(9);
        chip.scratchpad = 8 << 10;
        chip.bank = below(2) ? 512 : 0;
        chip.granule = 1 << below(4);
        for (int axis = 0; axis < LW_AXES; axis++)
            chip.most[axis] = (int32_t)up_to(300) + (axis == LW_ELEMENTS ? chip.granule : 0);
        chip.most_stride = chip.granule + up_to(100000);
    }
    return chip;
}

static lw_npu_kernel draw_kernel(const lw_npu_layout *layout) {
    lw_npu_kernel kernel = {.shares_rows = below(2),
                            .keeps_chunks = below(2),
                            .element_cycles = (int32_t)up_to(30),
                            .row_cycles = (int32_t)up_to(100),
                            .tile_cycles = (int32_t)up_to(100)};
    lw_npu_need *need = &kernel.need[LW_NPU_OPERANDS];
    need[0] = (lw_npu_need){.follows = LW_NPU_TILE, .item = 4, .copies = (int32_t)up_to(3)};
    need[1] = (lw_npu_need){.follows = lw_npu_row_axes(layout), .item = 4, .each_level = 2};
    need[2] = (lw_npu_need){.extra = (int32_t)up_to(500), .copies = 1};
    return kernel;
}

/* Places an operand in memory of its own, in any order, with steps, gaps, reversals and, for the
 * dimensions in `broadcast`, a stride of 0. Each element starts as its own offset. */
static uint32_t *place(lw_unfolded *call, lw_problem *problem, lw_role role, uint64_t broadcast,
                       bool plain) {
    int order[LW_MAX_FOLDED] = {0};
    const int rank = call->rank;
    for (int i = 0; i < rank; i++) {
        const int64_t other = plain ? i : below(i + 1);
        order[i] = i;
        order[i] = order[other];
        order[other] = i;
    }
    int64_t stride = plain ? 1 : 1 + !below(4), first = 0;
    for (int i = rank - 1; i >= 0; i--) {
        const int d = order[i];
        const bool reversed = !plain && !below(6);
        call->stride[role][d] =
            broadcast >> d & 1 || call->size[d] == 1 ? 0 : (reversed ? -4 : 4) * stride;
        if (call->stride[role][d]) {
            first += reversed ? (call->size[d] - 1) * stride : 0;
            stride = stride * call->size[d] + !below(4);
        }
    }
    uint32_t *memory = malloc((size_t)stride * sizeof *memory);
    for (int64_t i = 0; i < stride; i++)
        memory[i] = role == LW_ROLE_OUT ? 0 : (uint32_t)i + 1;
    problem->operand[role] = (lw_operand){.data = (char *)(memory + first), .dtype = LW_F32};
    problem->roles |= 1U << role;
    return memory;
}

/* ---- Limits ---------------------------------------------------------------------------------- */

static void check_buffers(const lw_npu_chip *chip, const lw_npu_kernel *kernel,
                          const lw_npu_plan *plan) {
    int64_t end = 0;
    for (int b = 0; b < LW_NPU_PLACES; b++) {
        const int own = b % LW_NPU_KEPT;
        if (b != own && !plan->place[b].copies)
            continue;
        REQUIRE(b == own || kernel->keeps_chunks);
        lw_npu_need need = kernel->need[own];
        if (own < LW_NPU_OPERANDS && plan->layout.operand[own].item) {
            const lw_npu_operand *operand = &plan->layout.operand[own];
            need = (lw_npu_need){
                .follows = lw_npu_axes_of(operand), .item = operand->item, .copies = 1};
        }
        const lw_npu_place place = plan->place[b];
        const int64_t size[] = {plan->step[LW_PLANES], plan->step[LW_LINES], plan->pitch};
        int64_t bytes = need.item;
        for (int axis = 0; axis < LW_AXES; axis++)
            bytes *= need.follows >> axis & 1 ? size[axis] : 1;
        REQUIRE(place.copies >= need.copies + need.each_level * plan->levels);
        REQUIRE(!place.copies || place.pitch >= bytes + need.extra);
        REQUIRE(place.offset >= end && (place.offset | place.pitch) % chip->alignment == 0);
        end = place.offset + place.copies * place.pitch;
    }
    REQUIRE(end <= chip->scratchpad);
}

static void check_limits(const lw_npu_chip *chip, const lw_npu_kernel *kernel,
                         const lw_npu_plan *plan) {
    const lw_npu_layout *layout = &plan->layout;
    REQUIRE(plan->cores >= 1 && plan->cores <= chip->cores);
    REQUIRE(plan->lanes >= 1 && plan->lanes <= chip->lanes);
    REQUIRE(plan->pitch >= plan->step[LW_ELEMENTS] && plan->pitch % chip->granule == 0);
    REQUIRE(kernel->shares_rows || plan->shares[layout->reduced] == 1);
    REQUIRE(!kernel->whole_rows || plan->step[layout->reduced] == layout->size[layout->reduced]);
    REQUIRE(lw_npu_chunks(plan, 0) <= INT64_C(1) << (plan->levels - 1));
    for (int axis = 0; axis < LW_AXES; axis++) {
        REQUIRE(plan->step[axis] >= 1 && plan->step[axis] <= chip->most[axis]);
        for (int o = 0; o < LW_NPU_OPERANDS; o++) {
            const lw_npu_operand *operand = &layout->operand[o];
            const int64_t apart = axis == plan->spread && plan->lanes > 1 ? plan->step[axis] : 1;
            REQUIRE(operand->stride[axis] >= 0);
            REQUIRE(lw_npu_extent(plan, axis) == 1 ||
                    operand->stride[axis] * apart <= chip->most_stride * operand->item);
            REQUIRE(axis != LW_ELEMENTS || !operand->stride[axis] ||
                    operand->stride[axis] == operand->item);
        }
    }
    if (lw_npu_groups(plan, 0) * lw_npu_chunks(plan, 0) > 1)
        REQUIRE(plan->place[LW_NPU_X].copies == 2 && plan->place[LW_NPU_OUT].copies == 2);
    check_buffers(chip, kernel, plan);
}

/* ---- Running a plan on the host -------------------------------------------------------------- */

static uint32_t *at(uint64_t address) { return (uint32_t *)(uintptr_t)address; }

static void run_copy(const lw_npu_copy *copy, int d, uint64_t to, uint64_t from) {
    if (d == copy->rank)
        *at(to) = *at(from);
    for (int64_t i = 0; d < copy->rank && i < copy->size[d]; i++)
        run_copy(copy, d + 1, to + (uint64_t)(i * copy->to_stride[d]),
                 from + (uint64_t)(i * copy->from_stride[d]));
}

static uint32_t mix(uint32_t x, uint32_t weight) { return x * 2654435761U + weight; }

static uint32_t *element(const lw_npu_plan *plan, int operand, const lw_npu_tile *tile, int64_t i) {
    uint64_t address = lw_npu_address(plan, operand, tile);
    for (int axis = LW_ELEMENTS; axis >= LW_PLANES; i /= tile->count[axis--])
        address += (uint64_t)(i % tile->count[axis] * plan->layout.operand[operand].stride[axis]);
    return at(address);
}

/* Adds mix(x, weight) to each element of out, so that one that is missed or met twice shows. */
static void run_plan(const lw_npu_plan *plan) {
    for (int32_t core = 0; core < plan->cores; core++)
        for (int64_t group = 0; group < lw_npu_groups(plan, core); group++)
            for (int64_t chunk = 0; chunk < lw_npu_chunks(plan, core); chunk++) {
                const lw_npu_tile tile = lw_npu_tile_at(plan, core, group, chunk);
                const lw_npu_tile first = lw_npu_tile_at(plan, core, 0, 0);
                REQUIRE(plan->place[LW_NPU_WEIGHT].copies == 2 ||
                        !lw_npu_differ(plan, LW_NPU_WEIGHT, &first, &tile));
                int64_t count = 1;
                for (int axis = 0; axis < LW_AXES; count *= tile.count[axis++])
                    REQUIRE(tile.count[axis] >= 1 && tile.count[axis] <= lw_npu_extent(plan, axis));
                for (int64_t i = 0; i < count; i++)
                    *element(plan, LW_NPU_OUT, &tile, i) +=
                        mix(*element(plan, LW_NPU_X, &tile, i),
                            *element(plan, LW_NPU_WEIGHT, &tile, i));
            }
}

static uint32_t value(const lw_problem *problem, lw_role role, int64_t index) {
    const char *data = problem->operand[role].data;
    for (int d = 0; d < problem->rank; index /= problem->size[d++])
        data += index % problem->size[d] * problem->operand[role].stride[d];
    return *at((uintptr_t)data);
}

static void test_a_plan_covers_each_element_once(void) {
    lw_unfolded call = {.rank = (int)up_to(6)};
    int64_t strides[LW_ROLES][LW_UNFOLDED_DIMS] = {0};
    for (int role = 0; role < LW_ROLES; role++)
        call.stride[role] = strides[role];
    int64_t elements = 1;
    for (int d = 0; d < call.rank; d++)
        elements *= call.size[d] = up_to(lw_min(20000 / elements, d + 1 < call.rank ? 200 : 20000));
    call.reduced = (uint64_t)below(1 << call.rank);
    lw_problem problem = {0};
    const bool plain = below(2);
    uint32_t *memory[] = {
        place(&call, &problem, LW_ROLE_X, below(8) ? 0 : (uint64_t)below(64), plain),
        place(&call, &problem, LW_ROLE_WEIGHT, (uint64_t)below(64), plain),
        place(&call, &problem, LW_ROLE_OUT, 0, plain)};
    REQUIRE(lw_fold(&call, &problem) == LW_OK);

    lw_npu_layout layout;
    lw_npu_staging staging;
    lw_npu_lay_out(&problem, NULL, &layout, &staging);
    REQUIRE(layout.size[layout.reduced] == problem.length);
    void *workspace = calloc((size_t)staging.bytes + 1, 1);
    lw_npu_stage_at((uintptr_t)workspace, &layout, &staging);
    const lw_npu_chip chip = draw_chip();
    const lw_npu_kernel kernel = draw_kernel(&layout);
    lw_npu_plan plan;
    REQUIRE(lw_npu_make_plan(&chip, &kernel, &layout, &plan));
    check_limits(&chip, &kernel, &plan);

    for (int o = 0; o < LW_NPU_OPERANDS; o++) {
        if (o == LW_NPU_OUT)
            run_plan(&plan);
        if (staging.operands >> o & 1)
            run_copy(&staging.copy[o], 0, staging.copy[o].to, staging.copy[o].from);
    }
    for (int64_t i = 0; i < elements; i++)
        REQUIRE(value(&problem, LW_ROLE_OUT, i) ==
                mix(value(&problem, LW_ROLE_X, i), value(&problem, LW_ROLE_WEIGHT, i)));
    for (int i = 0; i < 3; i++)
        free(memory[i]);
    free(workspace);
}

/* ---- Problems too large to run --------------------------------------------------------------- */

static lw_npu_layout dense_layout(int reduced, int64_t planes, int64_t lines, int64_t elements) {
    lw_npu_layout layout = {.rank = LW_AXES, .reduced = reduced, .size = {planes, lines, elements}};
    lw_npu_operand x = lw_npu_operand_at(0, LW_F16);
    for (int64_t axis = LW_ELEMENTS, stride = x.item; axis >= LW_PLANES;
         stride *= layout.size[axis--])
        x.stride[axis] = layout.size[axis] > 1 ? stride : 0;
    layout.operand[LW_NPU_X] = layout.operand[LW_NPU_OUT] = x;
    return layout;
}

/* The cores' tiles follow each other along a dimension, from its start to its end. */
static void check_partition(const lw_npu_plan *plan, int dim) {
    int32_t apart = 1;
    for (int d = 0; d < dim; d++)
        apart *= plan->shares[d];
    int64_t end = 0;
    for (int32_t core = 0; core < apart * plan->shares[dim]; core += apart) {
        lw_npu_tile tile;
        lw_npu_cut(plan, core, dim, 0, &tile);
        REQUIRE(tile.start[dim] == end);
        lw_npu_cut(plan, core, dim, lw_npu_tiles(plan, core, dim) - 1, &tile);
        REQUIRE(tile.count[dim] >= 1);
        end = tile.start[dim] + tile.count[dim];
    }
    REQUIRE(end == plan->layout.size[dim]);
}

/* Whichever dimension is the large one, and with arithmetic as what costs. */
static void test_a_large_problem_keeps_the_chip_busy(void) {
    int64_t size[] = {up_to(100), up_to(100), up_to(100)};
    size[below(3)] = (INT64_C(1) << 20) + up_to(INT64_C(1) << 34);
    const lw_npu_layout layout =
        dense_layout(below(2) ? LW_LINES : LW_ELEMENTS, size[0], size[1], size[2]);
    const lw_npu_chip *chip =
        (const lw_npu_chip *[]){&lw_bm1684x, &lw_bm1688, &many_cores}[below(3)];
    lw_npu_kernel kernel = draw_kernel(&layout);
    kernel.shares_rows = true;
    kernel.element_cycles = 100000;
    lw_npu_plan plan;
    REQUIRE(lw_npu_make_plan(chip, &kernel, &layout, &plan));
    check_limits(chip, &kernel, &plan);
    for (int d = 0; d < LW_AXES; d++)
        check_partition(&plan, d);
    REQUIRE(plan.cores * plan.lanes >= 0.75 * chip->cores * chip->lanes);
}

static void test_rope_loads_its_tables_once(const lw_npu_chip *chip, int64_t heads,
                                            int64_t tokens) {
    lw_npu_layout layout = dense_layout(LW_ELEMENTS, heads, tokens, 128);
    layout.operand[LW_NPU_COS] = layout.operand[LW_NPU_X];
    layout.operand[LW_NPU_COS].stride[LW_PLANES] = 0;
    const lw_npu_kernel kernel = {.whole_rows = true, .element_cycles = 6};
    lw_npu_plan plan;
    REQUIRE(lw_npu_make_plan(chip, &kernel, &layout, &plan));
    check_limits(chip, &kernel, &plan);
    int64_t loaded = 0;
    for (int32_t core = 0; core < plan.cores; core++) {
        lw_npu_tile last = {.start = {-1, -1}};
        for (int64_t group = 0; group < lw_npu_groups(&plan, core); group++) {
            const lw_npu_tile tile = lw_npu_tile_at(&plan, core, group, 0);
            loaded += lw_npu_differ(&plan, LW_NPU_COS, &last, &tile) ? tile.count[LW_LINES] : 0;
            last = tile;
        }
        if (chip->cores == 40 && tokens == 28799)
            REQUIRE(lw_npu_share_of(&plan, core, LW_LINES).count == (core < 39 ? 720 : 719));
    }
    REQUIRE(loaded == tokens);
}

static void test_a_whole_row_that_cannot_fit_is_refused(void) {
    const lw_npu_layout layout = dense_layout(LW_ELEMENTS, 1, 4, 1 << 17);
    lw_npu_plan plan;
    REQUIRE(!lw_npu_make_plan(&lw_bm1688, &(lw_npu_kernel){.whole_rows = true}, &layout, &plan));
}

int main(int argc, char **argv) {
    const uint64_t first = argc > 1 ? strtoull(argv[1], NULL, 10) : 0;
    const uint64_t count = argc > 2 ? strtoull(argv[2], NULL, 10) : 2000;
    test_a_whole_row_that_cannot_fit_is_refused();
    test_rope_loads_its_tables_once(&many_cores, 24, 28799);
    for (seed = first; seed < first + count; seed++) {
        generator = seed * 0x9e3779b97f4a7c15U;
        test_a_plan_covers_each_element_once();
        test_a_large_problem_keeps_the_chip_busy();
        test_rope_loads_its_tables_once(below(2) ? &lw_bm1684x : &lw_bm1688, up_to(64),
                                        1 + up_to(30000));
    }
    printf("The planner's properties hold for %llu seeds\n", (unsigned long long)count);
    return 0;
}
