/* Welford by lanes. */
#include "harness.h"

#include <math.h>
#include <string.h>

static const lw_dtype TYPES[] = {LW_F32, LW_F16, LW_BF16};

static size_t size_of(lw_dtype dtype) { return dtype == LW_F32 ? 4 : 2; }

/* A guarded row of `dtype`, with the same values in f32. Their magnitudes are in [1/4, 4), and
 * three in four are positive. */
typedef struct {
    char *stored;
    float *values;
} row;

static row random_row(int64_t length, lw_dtype dtype) {
    row r = {guarded((size_t)length * size_of(dtype)), random_floats(length)};
    for (int64_t i = 0; i < length; i++) {
        float value = copysignf(0.25f + 0.9f * fabsf(r.values[i]), r.values[i] + 2);
        uint32_t bits;
        memcpy(&bits, &value, sizeof bits);
        bits &= dtype == LW_F32 ? ~0u : dtype == LW_F16 ? ~0x1FFFu : ~0xFFFFu;
        memcpy(&r.values[i], &bits, sizeof bits);
        uint32_t f16 = (bits >> 16 & 0x8000) | ((bits & 0x7FFFFFFF) - ((127u - 15) << 23)) >> 13;
        uint16_t narrow = (uint16_t)(dtype == LW_F16 ? f16 : bits >> 16);
        memcpy(r.stored + (size_t)i * size_of(dtype),
               dtype == LW_F32 ? (void *)&bits : (void *)&narrow, size_of(dtype));
    }
    return r;
}

static lw_lanes random_lanes(int64_t count) {
    return (lw_lanes){count, random_floats(count), random_floats(count)};
}

static lw_lanes zero_lanes(int64_t count) {
    size_t size = (size_t)count * sizeof(float);
    return (lw_lanes){count, guarded(size), guarded(size)};
}

static lw_lanes copy_of(lw_lanes lanes) {
    lw_lanes copy = zero_lanes(lanes.count);
    memcpy(copy.mean, lanes.mean, (size_t)lanes.count * sizeof(float));
    memcpy(copy.m2, lanes.m2, (size_t)lanes.count * sizeof(float));
    return copy;
}

static bool same_lanes(lw_lanes a, lw_lanes b, int64_t from, int64_t to) {
    size_t size = (size_t)(to - from) * sizeof(float);
    return same_bytes(a.mean + from, b.mean + from, size) &&
           same_bytes(a.m2 + from, b.m2 + from, size);
}

static void test_one_update(lw_dtype dtype, int64_t count, int64_t length) {
    const float r = 1.0f / 3;
    row chunk = random_row(length, dtype);
    lw_lanes in = random_lanes(count), junk = random_lanes(count);
    lw_lanes copied = copy_of(junk), skipped = copy_of(junk), in_place = copy_of(in);

    CHECK_OK(lw_lanes_update(chunk.stored, dtype, length, r, &in, LW_OTHER_LANES_COPY, &copied));
    for (int64_t j = 0; j < length; j++) {
        double x = chunk.values[j], d = x - in.mean[j], mean = in.mean[j] + d * r;
        /* Two roundings of terms up to 8, and four of terms up to 64. */
        if (!CHECK_NEAR(copied.mean[j], mean, 0x1p-20) ||
            !CHECK_NEAR(copied.m2[j], in.m2[j] + d * (x - mean), 0x1p-16))
            break;
    }
    CHECK(same_lanes(copied, in, length, count));

    CHECK_OK(lw_lanes_update(chunk.stored, dtype, length, r, &in, LW_OTHER_LANES_SKIP, &skipped));
    CHECK(same_lanes(skipped, copied, 0, length) && same_lanes(skipped, junk, length, count));

    CHECK_OK(
        lw_lanes_update(chunk.stored, dtype, length, r, &in_place, LW_OTHER_LANES_COPY, &in_place));
    CHECK(same_lanes(in_place, copied, 0, count));
}

static void test_same_layer_norm_as_one_call(lw_dtype dtype, int64_t count, int64_t length) {
    row x = random_row(length, dtype);
    lw_lanes lanes = zero_lanes(count);
    for (int64_t done = 0, i = 1; done < length; done += count, i++) {
        int64_t part = length - done < count ? length - done : count;
        CHECK_OK(lw_lanes_update(x.stored + (size_t)done * size_of(dtype), dtype, part,
                                 1.0f / (float)i, &lanes, LW_OTHER_LANES_SKIP, &lanes));
    }
    int64_t chunks = length / count;
    lw_lane_counts counts = {.head_lanes = length % count, .head = chunks + 1, .tail = chunks};
    float mean, variance;
    CHECK_OK(lw_lanes_finalize(&lanes, &counts, &mean, &variance));

    float *expected = guarded((size_t)length * sizeof(float));
    CHECK_OK(
        lw_layer_norm(NULL, &TENSOR(x.stored, dtype, length), LAST, NULL, &F32(expected, length)));
    /* The one call's bound, and a lane's roundings, which add up like a random walk. */
    double tolerance = 2e-6 + 0x1p-23 * sqrt((double)chunks);
    for (int64_t i = 0; i < length; i++) {
        double y = ((double)x.values[i] - mean) / sqrt(variance + 1e-5);
        if (!CHECK_NEAR(y, expected[i], tolerance * (1 + fabs(y))))
            break;
    }
}

static void check_finalize(const lw_lanes *lanes, lw_lane_counts counts, double expected_mean,
                           double expected_variance) {
    float mean, variance;
    CHECK_OK(lw_lanes_finalize(lanes, &counts, &mean, &variance));
    CHECK_NEAR(mean, expected_mean, 0x1p-24 * fabs(expected_mean));
    CHECK_NEAR(variance, expected_variance, 0x1p-24 * expected_variance);
}

static void test_each_form_of_counts(void) {
    /* The lanes have seen {1, 3}, {5, 9}, and nothing. */
    lw_lanes two = {2, (float[]){2, 7}, (float[]){2, 8}};
    lw_lanes three = {3, (float[]){2, 7, NAN}, (float[]){2, 8, NAN}};
    check_finalize(&two, (lw_lane_counts){.tail = 2}, 4.5, 8.75);
    check_finalize(&three, (lw_lane_counts){.head_lanes = 2, .head = 2}, 4.5, 8.75);
    check_finalize(&three, (lw_lane_counts){.tail = 9, .per_lane = SIZES(2, 2, 0)}, 4.5, 8.75);
    check_finalize(&three, (lw_lane_counts){.per_lane = SIZES(0, 2, 0)}, 7, 4);

    /* Counts that f32 and i32 cannot hold, and a mean whose square would cancel the variance. */
    lw_lanes large = {2, (float[]){1e7f, 1e7f + 4}, (float[]){0, 0}};
    const int64_t many = (INT64_C(1) << 33) + 1;
    check_finalize(&large, (lw_lane_counts){.per_lane = SIZES(3 * many, many)}, 1e7 + 1, 3);

    float mean = 0, variance = 0;
    CHECK_OK(lw_lanes_finalize(&three, &(lw_lane_counts){.tail = 0}, &mean, &variance));
    CHECK(isnan(mean) && isnan(variance));
}

int main(void) {
    require_isa();
    for (size_t t = 0; t < LENGTH(TYPES); t++) {
        for (int64_t count = 0; count <= 70; count++) {
            test_one_update(TYPES[t], count, count);
            test_one_update(TYPES[t], 70, count);
        }
        static const int64_t counts[] = {1, 7, 64, 100, 1025};
        static const int64_t lengths[] = {1, 5, 64, 100, 1000, 4096, 30001};
        for (size_t c = 0; c < LENGTH(counts); c++)
            for (size_t l = 0; l < LENGTH(lengths); l++)
                test_same_layer_norm_as_one_call(TYPES[t], counts[c], lengths[l]);
    }
    test_each_form_of_counts();
    return finish();
}
