/* One call from Python, from its arguments to its result. Every operator reads:
 *
 *     call_frame call;
 *     call_begin(&call, &signature, args, nargs, kwnames);
 *     const lw_tensor *x = read_input(&call, ARG_X);
 *     const lw_tensor *out = read_out_like(&call, x);
 *     while (call_enter(&call, x))
 *         call_leave(&call, lw_operator(&call.context, x, out));
 *     return call_end(&call);
 *
 * The first failure raises its exception and sticks. Later steps do nothing and give harmless
 * values, so none of them needs a check. The frame owns every reference that they take.
 */
#ifndef LANEWISE_PYTHON_CALL_H
#define LANEWISE_PYTHON_CALL_H

#include "arguments.h"
#include "array_kind.h"
#include "layout.h"

typedef struct operand {
    array_view view;
    const array_kind *kind;
    argument name;         /* ARG_END for an array that the call allocates */
    PyObject *array;       /* holds the memory of the view; NULL for a result of None */
    PyObject *destination; /* the caller's output, which gets the values if it is not `array` */
    bool is_result;
} operand;

static inline bool is_written_in_place(const operand *output) {
    return output->destination && output->destination == output->array;
}

/* The backward norms have the most operands, and layer_norm keeps the most objects. */
enum { MAX_OPERANDS = 9, MAX_KEPT = 5 };

typedef struct call_frame {
    const signature *signature;
    PyObject *arguments[ARG_COUNT]; /* NULL where left out */
    /* The first array to be opened leads: new arrays are of its kind, and all are on its device. */
    argument leader;
    const array_kind *kind;
    lw_device device;
    lw_context context;
    enum { CALL_PENDING, CALL_RETRYING, CALL_SUCCEEDED, CALL_FAILED, CALL_HANDED_OVER } progress;
    enum { ROUTE_NO_TENSOR, ROUTE_DIRECT, ROUTE_RECORDED, ROUTE_KERNEL } route; /* torch_route.h */
    bool has_temporary_output;
    PyThreadState *released_thread;
    PyObject *last_result;
    int kept_count;
    int operand_count;
    PyObject *kept[MAX_KEPT];
    /* MAX_OPERANDS take 5 KiB, so they are on the heap: a thread's stack may have only 32 KiB, and
     * a dispatched call has two frames. */
    operand *operands;
} call_frame;

/* What every call's context starts from. */
extern lw_context default_context;

void call_begin(call_frame *call, const signature *signature, PyObject *const *args,
                Py_ssize_t nargs, PyObject *kwnames);
void call_begin_tuple(call_frame *call, const signature *signature, PyObject *args,
                      PyObject *kwargs);

/* Also true of a call that was handed over, which has as little left to do. */
static inline bool call_failed(const call_frame *call) { return call->progress >= CALL_FAILED; }

/* An argument, or NULL if it was left out or the call has failed. */
static inline PyObject *call_argument(const call_frame *call, argument name) {
    return call_failed(call) ? NULL : call->arguments[name];
}

/* Whether an argument that defaults to None is something else. */
static inline bool call_has(const call_frame *call, argument name) {
    return call_argument(call, name) && call->arguments[name] != Py_None;
}

/* Fails with the pending exception, which `culprit` caused. */
void call_blame(call_frame *call, argument culprit);

/* Fails with a new exception about `culprit`, formatted as by PyErr_Format. */
void call_refuse(call_frame *call, argument culprit, PyObject *type, const char *format, ...);

/* Fails unless `status` is LW_OK. */
void call_check(call_frame *call, lw_status status);

/* Holds a new reference until the call ends, and gives it back. NULL fails the call. */
PyObject *call_keep(call_frame *call, PyObject *object);

/* Each adds an operand. A failed call gets one of rank 0. */
const operand *call_open(call_frame *call, argument name, PyObject *object, array_role role);
const operand *call_allocate(call_frame *call, const layout *layout, lw_dtype dtype);
const operand *call_allocate_result(call_frame *call, const layout *layout, lw_dtype dtype);

/* Adds None to the result, in the place of an array. */
void call_skip_result(call_frame *call);

/* Adds a new reference to the result, after the arrays. NULL fails the call. */
void call_set_last_result(call_frame *call, PyObject *object);

/* Ends the call early with a new reference that was computed elsewhere. NULL fails the call. */
void call_hand_over(call_frame *call, PyObject *result);

/* Whether the C function is to run now. If so, and `work` is large or on CUDA, the GIL is
 * released until call_leave. Outputs that overlap an input cause a second round, on temporaries. */
bool call_enter(call_frame *call, const lw_tensor *work);
void call_leave(call_frame *call, lw_status status);

/* As call_leave, for a C function that writes no output of the caller's. Another may follow. */
void call_leave_step(call_frame *call, lw_status status);

/* Gives the results in the order they were added: None, one object or a tuple. NULL on failure. */
PyObject *call_end(call_frame *call);

#endif
