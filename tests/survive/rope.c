/* Trials of RoPE, with a norm or backward, and of its tables. */
#include "mindspore.h"
#include "statistics.h"

enum { MOST_WIDTHS = 6, LARGEST_MATRIX = 200 };

/* Cuts an even length into even widths, and gives their count. */
static int64_t draw_widths(int64_t length, int64_t *widths) {
    int64_t count = 0;
    for (; length; length -= widths[count++])
        widths[count] = count == MOST_WIDTHS - 1 || one_in(3) ? length : 2 + 2 * draw(length / 2);
    return count;
}

/* A turned element of the output is x[straight] * cos + sign * x[crossed] * sin. */
typedef struct turn {
    int64_t straight, crossed, pair;
    double sign;
} turn;

typedef struct rotation {
    enum { WHOLE_AXIS, PREPARED, PERMUTATION, DENSE } form;
    int64_t dim, blocks[MOST_WIDTHS];
    lw_rotation_options options;
    const operand *matrix;
    turn *turns;
} rotation;

static void draw_pairs(rotation *r) {
    lw_rotation_options *o = &r->options;
    o->pairing = (lw_pairing)draw(2);
    if (r->form == PREPARED) {
        o->output = (lw_pairing)(draw(3) - 1);
        o->start = one_in(2) ? draw(r->dim + 1) : 0;
        o->length = (one_in(2) ? draw(r->dim - o->start + 1) : r->dim - o->start) / 2 * 2;
        o->blocks = r->blocks;
        o->block_count = one_in(2) ? draw_widths(o->length, r->blocks) : 0;
    }
    must_refuse_if(o->length % 2);
    const lw_pairing output = o->output == LW_AS_READ ? o->pairing : o->output;
    for (int64_t first = 0, k = 0; first < o->length; k++) {
        const int64_t width = o->block_count ? r->blocks[k] : o->length;
        for (int64_t i = 0; i < width / 2; i++) {
            const int64_t a = first + (o->pairing == LW_HALF ? i : 2 * i);
            const int64_t b = a + (o->pairing == LW_HALF ? width / 2 : 1);
            turn *to = &r->turns[first + (output == LW_HALF ? i : 2 * i)];
            to[0] = (turn){a, b, first / 2 + i, -1};
            to[output == LW_HALF ? width / 2 : 1] = (turn){b, a, first / 2 + i, 1};
        }
        first += width;
    }
}

static void draw_matrix(rotation *r) {
    r->matrix = draw_operand("matrix", (shape){2, {r->dim, r->dim}}, DISTINCT);
    int source[LARGEST_MATRIX];
    draw_order(source, (int)r->dim);
    for (int64_t j = 0; j < r->dim; j++) {
        r->turns[j] = (turn){j, source[j], 0, copysign(1, noise())};
        for (int64_t i = 0; r->form == PERMUTATION && i < r->dim; i++)
            set(r->matrix, i * r->dim + j, i == source[j] ? r->turns[j].sign : 0);
    }
}

static void draw_rotation(rotation *r, int64_t dim, bool in_pairs) {
    *r = (rotation){.form = (unsigned)draw(in_pairs || dim > LARGEST_MATRIX ? 2 : 4),
                    .dim = dim,
                    .options = LW_ROTATION_OPTIONS_INIT,
                    .turns = TAKE(turn, dim)};
    const lw_rotation_options *o = &r->options;
    r->options.length = dim;
    (r->form < PERMUTATION ? draw_pairs : draw_matrix)(r);
    note("form %d, pairing %d to %d, start %d, length %d, %d blocks\n", (int)r->form,
         (int)o->pairing, (int)o->output, (int)o->start, (int)o->length, (int)o->block_count);
}

static lw_status prepare(const rotation *r, lw_rotation **prepared) {
    *prepared = NULL;
    if (r->matrix)
        return lw_rotation_from_matrix(r->matrix->given, prepared);
    return r->form == PREPARED ? lw_rotation_create(r->dim, &r->options, prepared) : LW_OK;
}

/* ---- RoPE ------------------------------------------------------------------------------------ */

typedef struct call {
    enum { FORWARD, BACKWARD, NORMED } direction;
    space s;
    rotation rotation;
    bool per_pair;
    int64_t width; /* of the tables */
    lw_norm_options norm;
    const operand *x, *cos, *sin, *positions, *weight, *out;
} call;

static lw_status run(const trial *t, const call *c) {
    const lw_tensor *x = c->x->given, *cos = c->cos->given, *sin = c->sin->given;
    const lw_tensor *positions = tensor_of(c->positions), *out = c->out->given;
    const lw_rotation_options *o = &c->rotation.options;
    if (t->by_mindspore) {
        const double numbers[] = {c->per_pair, o->pairing, o->output, (double)o->start,
                                  (double)o->length};
        return LAUNCH(c->direction == BACKWARD ? lw_mindspore_rope_backward : lw_mindspore_rope, x,
                      cos, sin, settings_of(numbers, 5, o->blocks, o->block_count), positions,
                      tensor_of(c->rotation.matrix), out);
    }
    /* Unlike a prepared copy, a matrix that is passed itself must not overlap the output. */
    const operand *matrix = c->rotation.matrix;
    const bool passes_matrix =
        matrix && matrix->given && matrix->buffer != c->out->buffer && c->rotation.dim % 4 < 2;
    lw_rotation *prepared = NULL;
    lw_status status = passes_matrix ? LW_OK : prepare(&c->rotation, &prepared);
    const lw_rope_options options = {sizeof options, o->pairing,
                                     prepared,       c->per_pair,
                                     positions,      passes_matrix ? matrix->given : NULL};
    if (status == LW_OK && c->direction == NORMED)
        status = lw_rms_norm_rope(t->context, x, &c->norm, cos, sin, &options, out);
    else if (status == LW_OK)
        status = (c->direction == BACKWARD ? lw_rope_backward : lw_rope)(t->context, x, cos, sin,
                                                                         &options, out);
    lw_rotation_destroy(prepared);
    return status;
}

static void draw_tables(call *c) {
    shape tables[2] = {draw_fitting(&c->s, KEPT)};
    tables[1] = one_in(8) ? draw_fitting(&c->s, KEPT) : tables[0];
    if (one_in(3)) {
        const int64_t rows = 1 + draw(16);
        c->positions = draw_operand("positions", tables[0], INTEGERS | DISTINCT);
        for (int64_t i = 0; i < c->positions->count; i++)
            set(c->positions, i, (double)noise_below(rows));
        if (c->s.count && c->positions->count && spoils())
            sprinkle(c->positions, ONE_OF(double, -1, (double)rows + 1, INT32_MAX));
        tables[0] = tables[1] = (shape){1, {rows}};
    }
    for (int k = 0; k < 2; k++)
        tables[k].size[tables[k].rank++] = c->width;
    c->cos = draw_operand("cos", tables[0], 0);
    c->sin = draw_operand("sin", tables[1], 0);
}

/* The row of a table that each row of x meets. */
static const int64_t *table_rows(const call *c, const operand *table) {
    const space rows = rows_of(&c->s);
    shape leading = table->shape;
    leading.rank--;
    REQUIRE(leading.rank >= 0 && leading.size[leading.rank] == c->width);
    if (!c->positions)
        return places(&rows, KEPT, &leading);
    const double *positions = spread(&rows, KEPT, c->positions, 0);
    int64_t *at = TAKE(int64_t, rows.count);
    for (int64_t r = 0; c->s.count && r < rows.count; r++) {
        at[r] = (int64_t)positions[r];
        REQUIRE(at[r] < leading.size[0]);
    }
    return at;
}

static const estimate *inputs(const call *c) {
    const moments *m = moments_of_rows(&c->s, c->x->value, false);
    const double *weight = spread(&c->s, AFFINE, c->weight, 1);
    const double offset = c->weight ? c->norm.weight_offset : 0;
    estimate *x = TAKE(estimate, c->s.count);
    for (int64_t i = 0; i < c->s.count; i++) {
        const moments row = m[c->s.row[i]];
        const double n = c->x->value[i] / sqrt(row.m2 / row.count + c->norm.eps);
        if (c->direction == NORMED)
            x[i] = (estimate){n * (weight[i] + offset), (1 + fabs(n)) * (fabs(weight[i]) + offset)};
        else
            accumulate(&x[i], c->x->value[i]);
    }
    return x;
}

/* One entry of the linear map, which the gradient follows the other way. */
static void link(const call *c, const estimate *x, estimate *y, int64_t from, int64_t to,
                 double factor) {
    const estimate source = x[c->direction == BACKWARD ? to : from];
    estimate *target = &y[c->direction == BACKWARD ? from : to];
    target->value += source.value * factor;
    target->size += source.size * fabs(factor);
}

static void check_rope(const call *c) {
    const rotation *r = &c->rotation;
    const int64_t *cos_row = table_rows(c, c->cos), *sin_row = table_rows(c, c->sin);
    const estimate *x = inputs(c);
    estimate *y = TAKE(estimate, c->s.count);
    for (int64_t i = 0; i < c->s.count; i++) {
        const int64_t row = i / r->dim, j = i % r->dim - r->options.start, first = i - j;
        if (j < 0 || j >= r->options.length) {
            y[i] = x[i];
            continue;
        }
        const turn t = r->turns[j];
        const double cos = c->cos->value[cos_row[row] * c->width + (c->per_pair ? t.pair : j)];
        const double sin = c->sin->value[sin_row[row] * c->width + (c->per_pair ? t.pair : j)];
        link(c, x, y, first + t.straight, i, cos);
        if (r->form != DENSE)
            link(c, x, y, first + t.crossed, i, t.sign * sin);
        for (int64_t k = 0; r->form == DENSE && k < r->dim; k++)
            link(c, x, y, first + k, i, r->matrix->value[k * r->dim + j] * sin);
    }
    expect(&c->s, WHOLE, c->out, y);
}

void try_rope(void) {
    call c = {.direction = (unsigned)draw(3), .norm = LW_RMS_NORM_OPTIONS_INIT};
    trial t = start_trial("rope", c.direction != NORMED);
    shape sizes = draw_shape(1);
    int64_t *dim = &sizes.size[sizes.rank - 1];
    *dim = *dim > LW_MAX_ROTATION + 2 ? LW_MAX_ROTATION : one_in(8) ? *dim : *dim + *dim % 2;
    must_refuse_if(*dim > LW_MAX_ROTATION);
    c.s = space_of(sizes, UINT64_C(1) << (sizes.rank - 1));
    c.x = draw_operand("x", sizes, SHAPES_THE_CALL);
    draw_rotation(&c.rotation, *dim, false);
    c.per_pair = !c.rotation.matrix && one_in(2);
    c.width = c.rotation.options.length / (c.per_pair ? 2 : 1);
    draw_tables(&c);
    if (c.direction == NORMED) {
        c.weight = one_in(3) ? NULL : draw_operand("weight", draw_fitting(&c.s, AFFINE), 0);
        c.norm.weight = tensor_of(c.weight);
        c.norm.weight_offset = or_spoiled((double)draw(2));
    }
    c.out = draw_output("out", sizes, c.x);
    note("direction %d, per pair %d\n", (int)c.direction, c.per_pair);
    while (attempt(&t))
        t.status = run(&t, &c);
    if (t.status == LW_OK)
        check_rope(&c);
}

/* ---- Tables ---------------------------------------------------------------------------------- */

typedef struct tables {
    space s;
    rotation rotation;
    lw_rope_tables_options options;
    const operand *positions, *frequencies, *cos, *sin;
} tables;

static void check_tables(const tables *c) {
    const lw_rope_tables_options *o = &c->options;
    const int64_t sections = o->section_count ? o->section_count : 1;
    estimate *cosines = TAKE(estimate, c->s.count), *sines = TAKE(estimate, c->s.count);
    for (int64_t i = 0; i < c->s.count; i++) {
        const int64_t j = i % c->s.length, pair = o->per_pair ? j : c->rotation.turns[j].pair;
        int64_t section = 0, within = pair;
        for (; within >= o->sections[section] / 2; section++)
            within -= o->sections[section] / 2;
        const double frequency =
            c->frequencies ? c->frequencies->value[pair]
                           : pow(o->base, -2 * (double)within / (double)o->sections[section]);
        const double angle = c->positions->value[c->s.row[i] * sections + section] * frequency;
        cosines[i] = (estimate){cos(angle), 1 + fabs(angle) / 1000};
        sines[i] = (estimate){sin(angle), cosines[i].size};
    }
    expect(&c->s, WHOLE, c->cos, cosines);
    expect(&c->s, WHOLE, c->sin, sines);
}

void try_rope_tables(void) {
    trial t = start_trial("rope_tables", false);
    tables c = {.options = LW_ROPE_TABLES_OPTIONS_INIT};
    lw_rope_tables_options *o = &c.options;
    shape sizes = draw_shape(1);
    int64_t *last = &sizes.size[sizes.rank - 1];
    draw_rotation(&c.rotation, *last > LW_MAX_ROTATION ? LW_MAX_ROTATION : *last + *last % 2, true);
    const int64_t dim = c.rotation.options.length;
    int64_t sections[MOST_WIDTHS] = {dim};
    o->sections = sections;
    o->section_count = *last = one_in(3) ? draw_widths(dim, sections) : 0;
    o->base = or_spoiled(ONE_OF(double, 10000, 500000, 1, 0.5));
    o->pairing = c.rotation.options.pairing;
    o->per_pair = one_in(2);
    shape of_positions = sizes;
    of_positions.rank -= !o->section_count;
    c.positions =
        draw_operand("positions", of_positions, SHAPES_THE_CALL | (one_in(2) ? INTEGERS : 0));
    c.frequencies = one_in(4) ? draw_operand("frequencies", (shape){1, {dim / 2}}, 0) : NULL;
    o->frequencies = tensor_of(c.frequencies);
    *last = o->per_pair ? dim / 2 : dim;
    c.s = space_of(sizes, UINT64_C(1) << (sizes.rank - 1));
    c.cos = draw_output("cos", sizes, NULL);
    c.sin = draw_output("sin", sizes, NULL);
    while (attempt(&t)) {
        lw_rotation *prepared;
        t.status = prepare(&c.rotation, &prepared);
        o->rotation = prepared;
        if (t.status == LW_OK)
            t.status =
                lw_rope_tables(t.context, c.positions->given, dim, o, c.cos->given, c.sin->given);
        lw_rotation_destroy(prepared);
    }
    if (t.status == LW_OK)
        check_tables(&c);
}
