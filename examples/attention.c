/* The attention weights of one head, from C: RMSNorm, RoPE, and a scaled causal softmax.
 *
 *     cc attention.c -llanewise -lm
 */
#include <lanewise.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { TOKENS = 5, DIM = 8 };

static void check(lw_status status) {
    if (status != LW_OK) {
        fprintf(stderr, "%s\n", lw_last_error());
        exit(EXIT_FAILURE);
    }
}

/* A tensor only describes memory. With no strides it is dense and row-major. */
static lw_tensor matrix(void *data, const int64_t shape[2]) {
    return (lw_tensor){.data = data, .dtype = LW_F32, .rank = 2, .shape = shape};
}

int main(void) {
    float q[TOKENS][DIM], cosines[TOKENS][DIM], sines[TOKENS][DIM], weights[TOKENS][TOKENS] = {0};
    int32_t places[TOKENS];
    for (int t = 0; t < TOKENS; t++) {
        places[t] = t;
        for (int d = 0; d < DIM; d++)
            q[t][d] = (float)(DIM - d); /* the same token everywhere */
    }

    const int64_t shape[] = {TOKENS, DIM}, square[] = {TOKENS, TOKENS};
    lw_tensor x = matrix(q, shape), cos = matrix(cosines, shape), sin = matrix(sines, shape);
    lw_tensor positions = {.data = places, .dtype = LW_I32, .rank = 1, .shape = shape};

    /* NULL is the default context, or the default options. An output may be its input. */
    check(lw_rope_tables(NULL, &positions, DIM, NULL, &cos, &sin));
    check(lw_rms_norm(NULL, &x, LW_AXIS(-1), NULL, &x));
    check(lw_rope(NULL, &x, &cos, &sin, NULL, &x));

    for (int i = 0; i < TOKENS; i++)
        for (int j = 0; j < TOKENS; j++)
            for (int d = 0; d < DIM; d++)
                weights[i][j] += q[i][d] * q[j][d];

    lw_tensor scores = matrix(weights, square);
    lw_softmax_options options = LW_SOFTMAX_OPTIONS_INIT;
    options.scale = 1 / sqrt(DIM);
    options.causal = true;
    check(lw_softmax(NULL, &scores, LW_AXIS(-1), &options, &scores));

    /* Each row sums to 1 and ignores the future. RoPE makes a score depend on distance alone, so
     * every token prefers itself to its neighbour by the same factor. */
    bool right = weights[1][1] > weights[1][0];
    for (int i = 0; i < TOKENS; i++) {
        float sum = 0;
        for (int j = 0; j < TOKENS; j++) {
            printf("%.3f%c", weights[i][j], j < TOKENS - 1 ? ' ' : '\n');
            sum += weights[i][j];
            right &= j <= i || weights[i][j] == 0;
        }
        right &= fabsf(sum - 1) < 1e-5f;
        if (i > 0)
            right &=
                fabsf(weights[i][i] / weights[i][i - 1] - weights[1][1] / weights[1][0]) < 1e-4f;
    }

    /* A call that fails says which argument is at fault, and writes nothing. */
    right &= lw_softmax(NULL, &scores, LW_AXIS(2), NULL, &scores) == LW_ERROR_AXIS;
    printf("A third axis is refused: %s\n", lw_last_error());
    return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
