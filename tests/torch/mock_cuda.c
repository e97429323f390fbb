/* Loaded before the library, these functions replace its own and record what the binding passes. */
#include <lanewise.h>

#include <stdlib.h>
#include <string.h>

void *recorded_stream, *recorded_scratch, *recorded_matrix;

/* Needs as many bytes of scratch as `scale` says. */
lw_status lw_softmax(const lw_context *context, const lw_tensor *x, lw_axes axes,
                     const lw_softmax_options *options, const lw_tensor *out) {
    (void)x, (void)axes, (void)out;
    recorded_stream = context->stream;
    recorded_scratch = NULL;
    if (!context->allocate_scratch)
        return LW_OK;
    recorded_scratch = context->allocate_scratch(context->allocator, (size_t)options->scale);
    return recorded_scratch ? LW_OK : LW_ERROR_MEMORY;
}

lw_status lw_rope(const lw_context *context, const lw_tensor *x, const lw_tensor *cos,
                  const lw_tensor *sin, const lw_rope_options *options, const lw_tensor *out) {
    (void)context, (void)x, (void)cos, (void)sin, (void)out;
    recorded_matrix = options->matrix ? options->matrix->data : NULL;
    return !options->matrix == !options->rotation ? LW_ERROR_VALUE : LW_OK;
}

lw_status lw_rope_backward(const lw_context *context, const lw_tensor *out_gradient,
                           const lw_tensor *cos, const lw_tensor *sin,
                           const lw_rope_options *options, const lw_tensor *x_gradient) {
    return lw_rope(context, out_gradient, cos, sin, options, x_gradient);
}

lw_status lw_device_probe(lw_device device) {
    (void)device;
    return LW_OK;
}

lw_status lw_device_allocate(const lw_context *context, lw_device device, size_t bytes,
                             void **data) {
    (void)context, (void)device;
    *data = malloc(bytes);
    return LW_OK;
}

lw_status lw_device_free(const lw_context *context, lw_device device, void *data) {
    (void)context, (void)device;
    free(data);
    return LW_OK;
}

lw_status lw_device_write(const lw_context *context, lw_device device, void *to, const void *from,
                          size_t bytes) {
    (void)context, (void)device;
    memcpy(to, from, bytes);
    return LW_OK;
}
