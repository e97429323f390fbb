/* Cosines and sines in f64, for RoPE's tables. */
#include "cpu/kernels/elementary.h"
#include "cpu/kernels/spot.h"

/* Up to here, a count of quarter turns times a 26-bit part of pi/2 is exact. */
#define LARGEST_ANGLE 0x1p26

/* Vectors that go in step, since each is one long chain of operations. */
enum { TOGETHER = 2 };

__attribute__((cold)) static void redo_large_angles(vec angle, vec *cosine, vec *sine) {
    double angles[LANES], cosines[LANES], sines[LANES];
    v_put(angles, angle), v_put(cosines, *cosine), v_put(sines, *sine);
    for (int i = 0; i < LANES; i++)
        if (fabs(angles[i]) > LARGEST_ANGLE) {
            cosines[i] = cos(angles[i]);
            sines[i] = sin(angles[i]);
        }
    *cosine = v_get(cosines), *sine = v_get(sines);
}

INLINE void v_cos_sin(const vec *angle, vec *cosine, vec *sine) {
    static const double half_pi[] = {0x1.921fb58p+0, -0x1.dde974p-27, 0x1.1a6263p-54,
                                     0x1.8a2e03707344ap-81};
    /* Taylor series in r^2, cut where the terms fall under 2^-58 at |r| = pi/4. */
    static const double cos_series[] = {
        -1.0 / 2,       1.0 / 24,        -1.0 / 720,         1.0 / 40320,
        -1.0 / 3628800, 1.0 / 479001600, -1.0 / 87178291200, 1.0 / 20922789888000};
    static const double sin_series[] = {
        -1.0 / 6,        1.0 / 120,        -1.0 / 5040,          1.0 / 362880,
        -1.0 / 39916800, 1.0 / 6227020800, -1.0 / 1307674368000, 1.0 / 355687428096000};
    vec shifted[TOGETHER], r[TOGETHER], c[TOGETHER], s[TOGETHER];
    EACH(u, TOGETHER) {
        /* The addition rounds to whole quarter turns, and leaves their number in the low bits. */
        shifted[u] = v_fma(angle[u], v_splat(0.6366197723675814), v_splat(0x1.8p52));
        r[u] = angle[u];
        c[u] = v_splat(cos_series[COUNT(cos_series) - 1]);
        s[u] = v_splat(sin_series[COUNT(sin_series) - 1]);
    }
    EACH(i, COUNT(half_pi)) {
        EACH(u, TOGETHER) { r[u] = v_fma(shifted[u] - 0x1.8p52, v_splat(-half_pi[i]), r[u]); }
    }
    UNROLLED
    for (int i = COUNT(cos_series) - 2; i >= 0; i--) {
        EACH(u, TOGETHER) {
            c[u] = v_fma(c[u], r[u] * r[u], v_splat(cos_series[i]));
            s[u] = v_fma(s[u], r[u] * r[u], v_splat(sin_series[i]));
        }
    }
    EACH(u, TOGETHER) {
        c[u] = v_fma(r[u] * r[u], c[u], v_splat(1));
        s[u] = v_fma(r[u] * r[u] * r[u], s[u], r[u]);
        const vbits turn = v_bits(shifted[u]);
        const vmask odd = v_less(v_flip_sign(v_splat(1), v_from_bits(turn << 63)), v_splat(0));
        cosine[u] = v_flip_sign(v_select(odd, s[u], c[u]), v_from_bits((turn + 1) << 62));
        sine[u] = v_flip_sign(v_select(odd, c[u], s[u]), v_from_bits(turn << 62));
        if (v_any(v_less(v_splat(LARGEST_ANGLE), v_abs(angle[u])))) {
            vec redone[2] = {cosine[u], sine[u]};
            redo_large_angles(angle[u], &redone[0], &redone[1]);
            cosine[u] = redone[0], sine[u] = redone[1];
        }
    }
}

INLINE void put(double *line, int64_t at, vec v, bool twice) {
    vec again = v;
    if (twice) {
        v_zip(&v, &again);
        v_put(line + 2 * at + LANES, again);
    }
    v_put(line + (at << twice), v);
}

void VARIANT(cos_sin)(const lw_angles *angles, double *cosines, double *sines) {
    const lw_angles a = *angles;
    for (int64_t line = 0; line < a.lines; line++)
        for (int64_t at = 0; at < a.width; at += TOGETHER * LANES) {
            vec angle[TOGETHER], cosine[TOGETHER], sine[TOGETHER];
            EACH(u, TOGETHER) {
                angle[u] = v_get(a.frequencies + at + u * LANES) * a.positions[line];
            }
            v_cos_sin(angle, cosine, sine);
            EACH(u, TOGETHER) {
                put(cosines + line * a.pitch, at + u * LANES, cosine[u], a.twice);
                put(sines + line * a.pitch, at + u * LANES, sine[u], a.twice);
            }
        }
}
