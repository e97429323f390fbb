#include "cpu/norm_fallback.h"

#include "cpu/extended.h"

/* One row of a tile, with its statistics as cpu/kernels/deviations.h defines them. */
typedef struct row_view {
    const lw_norm_tile *tile;
    const lw_gradient_tile *gradient;
    int64_t index;
    double scale, pivot, offset, gain, shift;
} row_view;

static row_view view_row(const lw_worker *worker, int64_t row) {
    return (row_view){.tile = &worker->task.norm,
                      .gradient = &worker->gradient,
                      .index = row,
                      .scale = lw_read_plane(worker, LW_SCALE_PLANE, row),
                      .pivot = lw_read_plane(worker, LW_PIVOT_PLANE, row),
                      .offset = lw_read_plane(worker, LW_OFFSET_PLANE, row),
                      .gain = lw_read_plane(worker, LW_GAIN_PLANE, row),
                      .shift = lw_read_plane(worker, LW_SHIFT_PLANE, row)};
}

static inline char *locate_element(const row_view *row, const lw_panel *panel, int64_t i) {
    const bool across = row->tile->shape.across;
    const int64_t line = across ? i : row->index, column = across ? row->index : i;
    return panel->data + line * panel->pitch +
           (panel->uniform ? 0 : column * lw_dtype_size(panel->dtype));
}

static inline double read_element(const row_view *row, const lw_panel *panel, int64_t i) {
    return lw_read(panel->dtype, locate_element(row, panel, i));
}

static inline void write_output(const row_view *row, int64_t i, lw_extended value) {
    const lw_panel *out = &row->tile->out;
    lw_write(out->dtype, locate_element(row, out, i), lw_extended_read(value, 0));
}

static inline double read_deviation(const row_view *row, int64_t i) {
    return read_element(row, &row->tile->x, i) * row->scale - row->pivot;
}

static inline lw_extended read_weighted_gradient(const row_view *row, int64_t i) {
    const lw_extended g = lw_extend(read_element(row, &row->gradient->grad, i), 0);
    const lw_norm_tile *tile = row->tile;
    return tile->weight.data ? lw_extended_scale(g, read_element(row, &tile->weight, i) +
                                                        tile->args->weight_offset)
                             : g;
}

typedef struct gradient_sums {
    lw_extended sum, product;
} gradient_sums;

/* Sums elements [first, end) pairwise. Returns early with a sum that is not finite. */
static gradient_sums sum_range(const row_view *row, int64_t first, int64_t end) {
    enum { CHAIN = 8 };
    gradient_sums total = {{0, 0}, {0, 0}};
    if (end - first <= CHAIN) {
        for (int64_t i = first; i < end; i++) {
            const lw_extended g = read_weighted_gradient(row, i);
            total.sum = lw_extended_add(total.sum, g);
            total.product = lw_extended_add(
                total.product, lw_extended_scale(g, read_deviation(row, i) - row->offset));
        }
        return total;
    }
    const int64_t middle = first + (end - first) / 2;
    total = sum_range(row, first, middle);
    if (!isfinite(total.product.value))
        return total;
    const gradient_sums later = sum_range(row, middle, end);
    return (gradient_sums){lw_extended_add(total.sum, later.sum),
                           lw_extended_add(total.product, later.product)};
}

void lw_norm_fallback_reduce(const lw_worker *worker, int64_t row, lw_norm_gradient_stats *stats) {
    const row_view view = view_row(worker, row);
    gradient_sums total = sum_range(&view, 0, lw_tile_length(view.tile->shape));
    if (!isfinite(total.product.value))
        return; /* an operand is not finite, and the kernel's sums show that */
    total.product = lw_extended_multiply(total.product,
                                         lw_extend(1 / view.scale, -stats->comoments.x.exponent));
    stats->exponent = lw_common_exponent(total.sum, total.product);
    stats->comoments.sum = lw_extended_read(total.sum, stats->exponent);
    stats->comoments.product = lw_extended_read(total.product, stats->exponent);
    stats->needs_fallback = true;
}

void lw_norm_fallback_apply(const lw_worker *worker, int64_t row,
                            const lw_norm_gradient_stats *stats) {
    const row_view view = view_row(worker, row);
    const lw_comoments *sums = &stats->comoments;
    const double per_element = 1 / sums->x.count;
    const lw_extended rstd = lw_extended_scale(lw_extend(view.gain, 0), view.scale);
    const lw_extended negative_mean =
        lw_extend(view.tile->args->centred ? -sums->sum * per_element : 0, stats->exponent);
    const lw_extended slope =
        lw_extended_multiply(lw_extend(sums->product, stats->exponent + sums->x.exponent),
                             lw_extended_scale(rstd, per_element));
    const lw_panel *residual = &view.gradient->residual;
    for (int64_t i = 0; i < lw_tile_length(view.tile->shape); i++) {
        const double normalised = read_deviation(&view, i) * view.gain + view.shift;
        lw_extended y = lw_extended_add(read_weighted_gradient(&view, i), negative_mean);
        y = lw_extended_multiply(lw_extended_add(y, lw_extended_scale(slope, -normalised)), rstd);
        if (residual->data)
            y = lw_extended_add(y, lw_extend(read_element(&view, residual, i), 0));
        write_output(&view, i, y);
    }
}

void lw_mean_var_fallback_apply(const lw_worker *worker, int64_t row, double of_mean,
                                double of_variance) {
    const row_view view = view_row(worker, row);
    const lw_extended level =
        lw_extended_scale(lw_extend(lw_read_plane(worker, LW_GRADIENT_PLANE, row), 0), of_mean);
    const lw_extended slope = lw_extended_scale(
        lw_extend(lw_read_plane(worker, LW_GRADIENT_PLANE + 1, row), -ilogb(view.scale)),
        of_variance);
    for (int64_t i = 0; i < lw_tile_length(view.tile->shape); i++)
        write_output(&view, i,
                     lw_extended_add(
                         level, lw_extended_scale(slope, read_deviation(&view, i) - view.offset)));
}
