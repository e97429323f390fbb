/* Moves whole, aligned cache lines, in every way that might be the fastest. */
#include <omp.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#if defined(__AVX512F__)
#include <immintrin.h>
typedef __m512i vector;
#define stream _mm512_stream_si512
#elif defined(__AVX2__)
#include <immintrin.h>
typedef __m256i vector;
#define stream _mm256_stream_si256
#else
typedef int64_t vector __attribute__((vector_size(16)));
#define stream(to, value) (*(to) = (value))
#endif

enum { LINE = 64, PER_LINE = LINE / sizeof(vector) };

typedef enum { MEMCPY, VECTOR, VECTOR_4, STREAM, STREAM_4 } method;

typedef struct {
    const vector *from; /* NULL to write only */
    vector *to;         /* NULL to read only */
    int64_t lines;
} span;

typedef struct {
    method how;
    int threads;
    int count;
    const span *spans;
} job;

/* Walks through `streams` distant parts of the span at once, so that more prefetchers work. */
static inline __attribute__((always_inline)) void walk(span s, int streams, bool streaming,
                                                       bool reads, bool writes) {
    int64_t lines = s.lines / streams;
    if (streams > 1 && lines % 2 == 0 && lines > 0)
        lines--; /* parts a power of two apart would compete for the same cache sets */
    int64_t part = lines * PER_LINE;
    vector value = {0};
#pragma GCC unroll 4
    for (int64_t i = 0; i < part; i += PER_LINE)
#pragma GCC unroll 4
        for (int k = 0; k < streams; k++)
#pragma GCC unroll 4
            for (int j = 0; j < PER_LINE; j++) {
                int64_t at = k * part + i + j;
                if (reads)
                    value = *(const volatile vector *)&s.from[at];
                if (writes && streaming)
                    stream(&s.to[at], value);
                else if (writes)
                    *(volatile vector *)&s.to[at] = value;
            }
    for (int64_t at = streams * part; at < s.lines * PER_LINE; at++) {
        if (reads)
            value = *(const volatile vector *)&s.from[at];
        if (writes)
            s.to[at] = value;
    }
}

static inline __attribute__((always_inline)) void move(span s, int streams, bool streaming) {
    if (s.from && s.to)
        walk(s, streams, streaming, true, true);
    else if (s.from)
        walk(s, streams, streaming, true, false);
    else if (s.to)
        walk(s, streams, streaming, false, true);
}

static void move_share(const job *work, int thread, int threads) {
    for (int i = 0; i < work->count; i++) {
        span s = work->spans[i];
        int64_t first = s.lines * thread / threads;
        s.lines = s.lines * (thread + 1) / threads - first;
        s.from = s.from ? s.from + first * PER_LINE : NULL;
        s.to = s.to ? s.to + first * PER_LINE : NULL;
        if (work->how == MEMCPY && s.from && s.to && s.from != s.to)
            memcpy(s.to, s.from, s.lines * LINE);
        else if (work->how == VECTOR_4)
            move(s, 4, false);
        else if (work->how == STREAM)
            move(s, 1, true);
        else if (work->how == STREAM_4)
            move(s, 4, true);
        else
            move(s, 1, false);
    }
    if (work->how >= STREAM)
        __atomic_thread_fence(__ATOMIC_SEQ_CST);
}

void copy(const job *work) {
    if (work->threads == 1) {
        move_share(work, 0, 1);
        return;
    }
#pragma omp parallel num_threads(work->threads)
    move_share(work, omp_get_thread_num(), omp_get_num_threads());
}
