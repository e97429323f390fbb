/* For programs that launch TPU kernels themselves: an entry of Lanewise's Sophgo module that needs
 * no Lanewise on the host. docs/sophgo.md has an example. */
#ifndef LANEWISE_SOPHGO_H
#define LANEWISE_SOPHGO_H

#include <stdbool.h>
#include <stdint.h>

/* The name to give tpu_kernel_get_function. */
#define LW_SOPHGO_CHANNEL_SOFTMAX "lw_sophgo_channel_softmax"

/* Softmax over C of a dense f32 tensor. The output is the input, or shares no byte with it. */
typedef struct __attribute__((packed)) lw_sophgo_channel_softmax_args {
    int N, C, H, W;
    unsigned long long output_addr, input_addr;
} lw_sophgo_channel_softmax_args;

/* Whether a range is in the address space of a device's memory. The simulators' is smaller. */
static inline bool lw_sophgo_in_memory(uint64_t address, uint64_t bytes) {
    const uint64_t start = UINT64_C(1) << 32;
#ifdef USING_CMODEL
    const uint64_t end = UINT64_C(1) << 33;
#else
    const uint64_t end = UINT64_C(1) << 36;
#endif
    return address >= start && address <= end && bytes <= end - address;
}

/* Returns the bytes of each tensor, or -1 for a negative size, a tensor that is misaligned or
 * outside the device's memory, or a partial overlap. The entry writes nothing in those cases. */
static inline int64_t lw_sophgo_check_channel_softmax(const lw_sophgo_channel_softmax_args *args) {
    const int sizes[] = {args->N, args->C, args->H, args->W};
    bool overflows = false, is_empty = false;
    int64_t bytes = sizeof(float);
    for (int d = 0; d < 4; d++) {
        if (sizes[d] < 0)
            return -1;
        is_empty |= sizes[d] == 0;
        overflows |= __builtin_mul_overflow(bytes, sizes[d], &bytes);
    }
    if (is_empty)
        return 0;
    const uint64_t in = args->input_addr, out = args->output_addr, size = (uint64_t)bytes;
    const bool is_valid = !overflows && (in | out) % sizeof(float) == 0 &&
                          lw_sophgo_in_memory(in, size) && lw_sophgo_in_memory(out, size) &&
                          (in == out || in + size <= out || out + size <= in);
    return is_valid ? bytes : -1;
}

#if __has_include(<bmlib_runtime.h>) /* on the host */
#include <bmlib_runtime.h>

/* Launches `entry`, and waits for it. Returns BM_ERR_PARAM for arguments that it would reject, or
 * for a buffer that is too small. tpu_kernel_launch alone does not return an entry's status. */
static inline bm_status_t
lw_sophgo_launch_channel_softmax(bm_handle_t handle, tpu_kernel_function_t entry, int N, int C,
                                 int H, int W, bm_device_mem_t output, bm_device_mem_t input) {
    lw_sophgo_channel_softmax_args args = {
        N, C, H, W, bm_mem_get_device_addr(output), bm_mem_get_device_addr(input)};
    const int64_t bytes = lw_sophgo_check_channel_softmax(&args);
    if (bytes < 0 || bytes > bm_mem_get_device_size(output) ||
        bytes > bm_mem_get_device_size(input))
        return BM_ERR_PARAM;
    return tpu_kernel_launch(handle, entry, &args, sizeof args);
}
#endif

#endif
