#include "call.h"

#include "devices.h"
#include "errors.h"
#include "objects.h"
#include "torch_record.h"
#include "torch_route.h"

#include <assert.h>
#include <stdarg.h>
#include <string.h>

/* About 10 us of work. Winning the GIL back from a busy thread can take 5 ms. */
enum { RELEASE_GIL_FROM_ELEMENTS = 1 << 15 };

lw_context default_context = LW_CONTEXT_INIT;

static const operand placeholder;

/* A finished call's operand array, which saves the next call an allocation. The GIL protects it. */
static operand *spare_operands;

static void reset(call_frame *call, const signature *signature) {
    call->signature = signature;
    memset((void *)call->arguments, 0, sizeof call->arguments);
    call->leader = ARG_END;
    call->kind = &numpy_kind;
    call->device = (lw_device){LW_CPU, 0};
    call->context = default_context;
    call->progress = CALL_PENDING;
    call->route = ROUTE_NO_TENSOR;
    call->has_temporary_output = false;
    call->last_result = NULL;
    call->kept_count = 0;
    call->operand_count = 0;
    call->operands = spare_operands ? spare_operands : PyMem_Malloc(MAX_OPERANDS * sizeof(operand));
    spare_operands = NULL;
    if (!call->operands) {
        PyErr_NoMemory();
        call->progress = CALL_FAILED;
    }
}

void call_begin(call_frame *call, const signature *signature, PyObject *const *args,
                Py_ssize_t nargs, PyObject *kwnames) {
    reset(call, signature);
    if (!call_failed(call) && !bind_vector(signature, args, nargs, kwnames, call->arguments))
        call->progress = CALL_FAILED;
    torch_choose_route(call);
}

void call_begin_tuple(call_frame *call, const signature *signature, PyObject *args,
                      PyObject *kwargs) {
    reset(call, signature);
    if (!call_failed(call) && !bind_tuple(signature, args, kwargs, call->arguments))
        call->progress = CALL_FAILED;
}

/* ---- Failure --------------------------------------------------------------------------------- */

void call_blame(call_frame *call, argument culprit) {
    name_argument_in_error(culprit);
    call->progress = CALL_FAILED;
}

void call_refuse(call_frame *call, argument culprit, PyObject *type, const char *format, ...) {
    if (call_failed(call))
        return;
    va_list values;
    va_start(values, format);
    PyErr_FormatV(type, format, values);
    va_end(values);
    call_blame(call, culprit);
}

void call_check(call_frame *call, lw_status status) {
    if (status == LW_OK)
        return;
    raise_status(status, call->signature);
    call->progress = CALL_FAILED;
}

/* ---- What the frame owns --------------------------------------------------------------------- */

PyObject *call_keep(call_frame *call, PyObject *object) {
    assert(call->kept_count < MAX_KEPT);
    if (object)
        call->kept[call->kept_count++] = object;
    else
        call->progress = CALL_FAILED;
    return object;
}

void call_set_last_result(call_frame *call, PyObject *object) {
    call->last_result = call_keep(call, object);
}

void call_hand_over(call_frame *call, PyObject *result) {
    call->progress = result ? CALL_HANDED_OVER : CALL_FAILED;
    call->last_result = result;
}

static operand *add_operand(call_frame *call, const array_kind *kind, argument name) {
    assert(call->operand_count < MAX_OPERANDS);
    operand *added = &call->operands[call->operand_count++];
    added->kind = kind;
    added->name = name;
    added->array = NULL;
    added->destination = NULL;
    added->is_result = false;
    return added;
}

static const array_kind *kind_of(PyObject *object) {
    static const array_kind *const kinds[] = {&numpy_kind, &torch_kind, &device_kind};
    for (size_t i = 0; i < sizeof kinds / sizeof(array_kind *); i++)
        if (kinds[i]->owns(object))
            return kinds[i];
    return &numpy_kind; /* which makes arrays of lists and numbers */
}

/* An lw_scratch_allocator. */
static void *allocate_scratch(void *frame, size_t bytes) {
    call_frame *call = frame;
    array_view view;
    view_init(&view, LW_F32, 1);
    view.shape[0] = (int64_t)(bytes / sizeof(float) + 1);
    view.strides[0] = 1;
    view.tensor.device = call->device;
    if (call->released_thread)
        PyEval_RestoreThread(call->released_thread);
    const bool is_allocated = call_keep(call, call->kind->allocate(&view));
    if (call->released_thread)
        call->released_thread = PyEval_SaveThread();
    return is_allocated ? view.tensor.data : NULL;
}

static void prepare_context(call_frame *call, argument name, const array_kind *kind,
                            lw_context *context) {
    if (kind->prepare_context && !kind->prepare_context(call->device, context))
        call_blame(call, name);
}

/* Each kind of array is written and freed in the order of its own stream. */
static void check_same_stream(call_frame *call, argument name, const array_kind *kind) {
    lw_context context = default_context;
    prepare_context(call, name, kind, &context);
    if (context.stream != call->context.stream)
        call_refuse(call, name, PyExc_ValueError,
                    "is ordered on another CUDA stream than %s: a DeviceArray uses the default "
                    "stream, and a tensor PyTorch's current one; pass only tensors, or call on the "
                    "default stream",
                    argument_names[call->leader]);
}

static void lead_or_follow(call_frame *call, argument name, const operand *opened) {
    lw_device device = opened->view.tensor.device;
    if (call->leader == ARG_END) {
        call->leader = name;
        call->kind = opened->kind;
        call->device = device;
        prepare_context(call, name, call->kind, &call->context);
        if (device.kind == LW_CUDA && call->kind->allocates_scratch) {
            call->context.allocate_scratch = allocate_scratch;
            call->context.allocator = call;
        }
    } else if (!is_same_device(device, call->device)) {
        call_refuse(call, name, PyExc_ValueError,
                    "is on %s, but %s is on %s; move them to one device", spell_device(device).text,
                    argument_names[call->leader], spell_device(call->device).text);
    } else if (device.kind == LW_CUDA && opened->kind != call->kind) {
        check_same_stream(call, name, opened->kind);
    }
}

/* A number or a list has no device of its own, so it follows tensors to their GPU. */
static bool needs_upload(const call_frame *call, const array_kind *kind, PyObject *object,
                         array_role role) {
    return call->device.kind == LW_CUDA && call->kind == &torch_kind && kind == &numpy_kind &&
           !numpy_kind.owns(object) && role < ROLE_OUTPUT;
}

const operand *call_open(call_frame *call, argument name, PyObject *object, array_role role) {
    if (call_failed(call))
        return &placeholder;
    const array_kind *kind = kind_of(object);
    bool is_uploaded = needs_upload(call, kind, object, role);
    operand *opened = add_operand(call, is_uploaded ? &torch_kind : kind, name);
    opened->array = is_uploaded ? torch_open_uploaded(call, object, role, &opened->view)
                                : kind->open(object, role, &opened->view);
    if (!opened->array && kind == &torch_kind)
        torch_reroute(call, name);
    else if (!opened->array)
        call_blame(call, name);
    else if (!is_read_on_host(role))
        lead_or_follow(call, name, opened);
    if (kind == &torch_kind)
        torch_admit(call, name, object);
    if (call_failed(call))
        return &placeholder;
    if (role == ROLE_OUTPUT) {
        opened->destination = object;
        opened->is_result = true;
        call->has_temporary_output |= opened->array != object;
    }
    return opened;
}

/* Gives `operand` a new array, in place of any that it had. */
static void allocate_for(call_frame *call, operand *operand, const layout *layout, lw_dtype dtype) {
    Py_CLEAR(operand->array);
    if (view_init(&operand->view, dtype, layout->rank)) {
        for (int axis = 0; axis < layout->rank; axis++)
            operand->view.shape[axis] = layout->shape[axis];
        dense_strides(layout, operand->view.strides);
        operand->view.tensor.device = call->device;
        operand->array = operand->kind->allocate(&operand->view);
    }
    if (!operand->array)
        call->progress = CALL_FAILED;
}

static const operand *add_new_array(call_frame *call, const layout *layout, lw_dtype dtype,
                                    bool is_result) {
    if (call_failed(call))
        return &placeholder;
    operand *added = add_operand(call, call->kind, ARG_END);
    added->is_result = is_result;
    allocate_for(call, added, layout, dtype);
    return call_failed(call) ? &placeholder : added;
}

const operand *call_allocate(call_frame *call, const layout *layout, lw_dtype dtype) {
    return add_new_array(call, layout, dtype, false);
}

const operand *call_allocate_result(call_frame *call, const layout *layout, lw_dtype dtype) {
    return add_new_array(call, layout, dtype, true);
}

void call_skip_result(call_frame *call) {
    if (!call_failed(call))
        add_operand(call, call->kind, ARG_END)->is_result = true;
}

/* ---- Running --------------------------------------------------------------------------------- */

static bool is_large(const lw_tensor *tensor) {
    uint64_t elements = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        elements *= (uint64_t)tensor->shape[axis];
    return elements >= RELEASE_GIL_FROM_ELEMENTS;
}

/* C rejects outputs that overlap themselves or each other, but cannot see behind a temporary. */
static void check_destinations_disjoint(call_frame *call) {
    PyObject *check = import_name("lanewise._overlap", "check_arrays_disjoint");
    PyObject *destinations = check ? PyDict_New() : NULL;
    for (int i = 0; destinations && i < call->operand_count; i++) {
        const operand *output = &call->operands[i];
        if (output->destination &&
            PyDict_SetItem(destinations, argument_keyword(output->name), output->destination) < 0)
            Py_CLEAR(destinations);
    }
    PyObject *result =
        destinations ? PyObject_CallFunctionObjArgs(check, destinations, NULL) : NULL;
    if (!result)
        call->progress = CALL_FAILED;
    Py_XDECREF(result);
    Py_XDECREF(destinations);
    Py_XDECREF(check);
}

bool call_enter(call_frame *call, const lw_tensor *work) {
    if (call->has_temporary_output && call->progress < CALL_SUCCEEDED)
        check_destinations_disjoint(call);
    if (call->progress != CALL_PENDING && call->progress != CALL_RETRYING)
        return false;
    /* A call on CUDA only queues work, but at any size it may block until the GPU has run some. */
    bool is_slow = call->device.kind == LW_CUDA || is_large(work);
    call->released_thread = is_slow ? PyEval_SaveThread() : NULL;
    return true;
}

static void redirect_outputs_to_temporaries(call_frame *call) {
    for (int i = 0; i < call->operand_count && !call_failed(call); i++) {
        operand *output = &call->operands[i];
        if (is_written_in_place(output)) {
            layout layout;
            layout_like(&layout, &output->view.tensor);
            call->has_temporary_output = true;
            allocate_for(call, output, &layout, output->view.tensor.dtype);
        }
    }
}

static void write_back_temporaries(call_frame *call) {
    for (int i = 0; i < call->operand_count && !call_failed(call); i++) {
        const operand *output = &call->operands[i];
        if (output->destination && output->destination != output->array &&
            !output->kind->copy(output->destination, output->array))
            call->progress = CALL_FAILED;
    }
}

void call_leave(call_frame *call, lw_status status) {
    if (call->released_thread)
        PyEval_RestoreThread(call->released_thread);
    if (call_failed(call)) /* allocate_scratch has raised the allocator's own exception */
        return;

    if (status == LW_OK) {
        call->progress = CALL_SUCCEEDED;
        write_back_temporaries(call);
    } else if (status == LW_ERROR_OVERLAP && call->progress == CALL_PENDING) {
        call->progress = CALL_RETRYING;
        redirect_outputs_to_temporaries(call);
    } else {
        call_check(call, status);
    }
}

void call_leave_step(call_frame *call, lw_status status) {
    call_leave(call, status);
    if (!call_failed(call))
        call->progress = CALL_PENDING;
}

/* ---- The result ------------------------------------------------------------------------------ */

/* Takes over the references in `items`. */
static PyObject *pack(PyObject **items, int count) {
    if (count <= 1)
        return count == 1 ? items[0] : Py_NewRef(Py_None);
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; i < count; i++) {
        if (tuple)
            PyTuple_SetItem(tuple, i, items[i]);
        else
            Py_DECREF(items[i]);
    }
    return tuple;
}

static PyObject *collect_results(const call_frame *call) {
    PyObject *results[MAX_OPERANDS + 1];
    int count = 0;
    for (int i = 0; i < call->operand_count; i++) {
        const operand *output = &call->operands[i];
        if (!output->is_result)
            continue;
        PyObject *result = output->destination ? Py_NewRef(output->destination)
                           : output->array     ? output->kind->as_result(output->array)
                                               : Py_NewRef(Py_None);
        if (!result) {
            while (count > 0)
                Py_DECREF(results[--count]);
            return NULL;
        }
        results[count++] = result;
    }
    if (call->last_result)
        results[count++] = Py_NewRef(call->last_result);
    return pack(results, count);
}

PyObject *call_end(call_frame *call) {
    if (call->progress == CALL_FAILED)
        torch_trace_proxies(call);
    PyObject *result = call->progress == CALL_HANDED_OVER ? call->last_result
                       : call_failed(call)                ? NULL
                                                          : collect_results(call);
    if (result && !call_failed(call) &&
        (call->route == ROUTE_DIRECT || call->route == ROUTE_RECORDED))
        result = torch_finish(call, result);
    for (int i = 0; i < call->operand_count; i++)
        Py_XDECREF(call->operands[i].array);
    for (int i = 0; i < call->kept_count; i++)
        Py_DECREF(call->kept[i]);
    if (spare_operands)
        PyMem_Free(spare_operands);
    spare_operands = call->operands;
    return result;
}
