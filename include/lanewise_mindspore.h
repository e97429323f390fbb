/* Ahead-of-time entries for MindSpore's ops.Custom("liblanewise.so:NAME", ..., "aot").
 *
 * Each is listed with its tensors: inputs, then outputs, all dense. A tensor of type int8 stands
 * for one that is left out, and inputs in brackets may also be dropped from the end. `settings`
 * holds the other options, as a float64 vector: without it, they have their defaults. An entry
 * returns an lw_status. docs/mindspore.md has more.
 */
#ifndef LANEWISE_MINDSPORE_H
#define LANEWISE_MINDSPORE_H

#include "lanewise.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef int lw_mindspore_entry(int count, void **data, const int *ranks, int64_t **shapes,
                               const char **types, void *stream, void *extra);

/* An entry has no lw_context, so this limits the threads of every entry in the process, as
 * lw_context.threads would. 0 or less restores lw_info's number. */
LW_API void lw_mindspore_set_num_threads(int32_t threads);

/* x [settings mask sink] -> out
 * settings: scale, softcap or 0, causal, whether masked rows are zero, then each axis */
LW_API lw_mindspore_entry lw_mindspore_softmax;
LW_API lw_mindspore_entry lw_mindspore_log_softmax;

/* x [settings weight bias] -> out
 * settings: eps, weight_offset, then each axis */
LW_API lw_mindspore_entry lw_mindspore_layer_norm;
LW_API lw_mindspore_entry lw_mindspore_rms_norm;

/* x cos sin [settings positions matrix] -> out
 * settings: per_pair, then lw_rotation_options' pairing, output, start, length and each block */
LW_API lw_mindspore_entry lw_mindspore_rope;

/* out_gradient out x [settings mask sink] -> the gradients of x, mask and sink
 * That of a boolean mask is not written. */
LW_API lw_mindspore_entry lw_mindspore_softmax_backward;
LW_API lw_mindspore_entry lw_mindspore_log_softmax_backward;

/* out_gradient x [settings weight bias] -> the gradients of x, weight and bias */
LW_API lw_mindspore_entry lw_mindspore_layer_norm_backward;
LW_API lw_mindspore_entry lw_mindspore_rms_norm_backward;

/* out_gradient cos sin [settings positions matrix] -> the gradient of x */
LW_API lw_mindspore_entry lw_mindspore_rope_backward;

/* The forward entries for tensors on an Ascend chip, which queue their work on `stream`. They wait
 * for that stream only to read the settings and a matrix, if there are any. */
LW_API lw_mindspore_entry lw_mindspore_ascend_softmax;
LW_API lw_mindspore_entry lw_mindspore_ascend_log_softmax;
LW_API lw_mindspore_entry lw_mindspore_ascend_layer_norm;
LW_API lw_mindspore_entry lw_mindspore_ascend_rms_norm;
LW_API lw_mindspore_entry lw_mindspore_ascend_rope;

#ifdef __cplusplus
}
#endif

#endif
