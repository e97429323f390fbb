/* Any processor: vectors of one lane. avx512.h says what each function does. */
#define REGISTERS 16
#define CAN_STREAM 0
#define CAN_SCALE 0
#define CAN_FUSE 0

enum { LANES = 1 };
typedef float floats;
typedef uint16_t halves;
typedef real vec;
typedef real_bits vbits;
typedef bool vmask;
typedef int32_t vindex;

INLINE vec v_splat(real value) { return value; }
INLINE vec v_fma(vec a, vec b, vec c) { return a * b + c; }
INLINE vec v_max(vec a, vec b) { return a > b ? a : b; }
INLINE vec v_min(vec a, vec b) { return a < b ? a : b; }
INLINE vec v_sqrt(vec v) { return _Generic(v, float : sqrtf, double : sqrt)(v); }
INLINE vec v_floor(vec v) { return _Generic(v, float : floorf, double : floor)(v); }

INLINE vmask v_less(vec a, vec b) { return a < b; }
INLINE vmask v_equal(vec a, vec b) { return a == b; }
INLINE vmask v_first(int n) { return n > 0; }
INLINE vec v_select(vmask m, vec yes, vec no) { return m ? yes : no; }
INLINE bool v_any(vmask m) { return m; }
INLINE vmask v_load_flags(const void *from, int n) { return n && *(const char *)from; }

INLINE vindex v_index(const int32_t *lanes) { return *lanes; }
INLINE vec v_permute(vec v, vindex index) { return (void)index, v; }
INLINE void v_unzip(const vec *a, const vec *b) { (void)a, (void)b; }
INLINE void v_zip(const vec *a, const vec *b) { (void)a, (void)b; }

INLINE void v_swap_neighbours(vec *a, vec *b) {
    const vec first = *a;
    *a = *b;
    *b = first;
}

INLINE lw_element load_element(const void *from, size_t size, int n) {
    lw_element element = {.i64 = 0};
    if (n)
        memcpy(&element, from, size);
    return element;
}

INLINE void store_element(void *to, const void *value, size_t size, int n) {
    if (n)
        memcpy(to, value, size);
}

INLINE floats load_floats(const void *from, int n) { return load_element(from, 4, n).f32; }
INLINE halves load_halves(const void *from, int n) { return load_element(from, 2, n).half; }
INLINE void store_floats(void *to, floats f, int n) { store_element(to, &f, sizeof f, n); }
INLINE void store_halves(void *to, halves h, int n) { store_element(to, &h, sizeof h, n); }

INLINE floats from_f16(halves h) { return lw_f16_to_f32(h); }
INLINE halves to_f16(floats f) { return lw_f32_to_f16(f); }
INLINE floats from_bf16(halves h) { return lw_f32_from_bits((uint32_t)h << 16); }
INLINE halves to_bf16(floats f) { return lw_f32_to_bf16(f); }

#if LW_WIDE
INLINE vec widen(floats f) { return f; }
INLINE floats narrow(vec v) { return (float)v; }
INLINE vec load_doubles(const void *from, int n) { return load_element(from, 8, n).f64; }
INLINE void store_doubles(void *to, vec v, int n) { store_element(to, &v, sizeof v, n); }
#endif
