/* How a call on tensors stays visible to the rest of PyTorch. It takes one of three routes:
 *
 * - Direct: nothing is watching, so C just runs.
 * - Recorded: an operand requires grad. C runs, and torch_record.h then gives its results a node.
 * - Dispatched: something traces or transforms the call, so it goes to torch.ops.lanewise. That
 *   costs microseconds, and ends in the same C function, by way of run_kernel.
 */
#ifndef LANEWISE_PYTHON_TORCH_ROUTE_H
#define LANEWISE_PYTHON_TORCH_ROUTE_H

#include "call.h"

extern PyMethodDef torch_functions[];

/* Looks at the bound arguments. It may dispatch the call, which is then over. */
void torch_choose_route(call_frame *call);

/* For a tensor that could not be opened, such as a meta or a batched one. Dispatches the call, or
 * else fails it with the pending exception. */
void torch_reroute(call_frame *call, argument name);

/* For a call that has failed. If an argument is a proxy of torch.fx, hands the call over to that
 * tracer. Checking here costs a successful call nothing. */
void torch_trace_proxies(call_frame *call);

/* For an operand that is no array, such as a number, in a call on CUDA tensors. Opens a tensor with
 * its values on the call's device, as array_kind.open does. */
PyObject *torch_open_uploaded(const call_frame *call, PyObject *object, array_role role,
                              array_view *view);

/* Looks at a tensor that the call has opened, and records the call if that requires grad. */
void torch_admit(call_frame *call, argument name, PyObject *tensor);

#endif
