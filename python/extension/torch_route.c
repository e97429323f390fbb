#include "torch_route.h"

#include "torch_api.h"
#include "torch_record.h"

/* From run_kernel to the start of the call that it makes. No Python code runs in between. */
static bool is_kernel_call;

/* ---- Dispatching ----------------------------------------------------------------------------- */

/* Whether this argument rules out the direct and the recorded route. */
static int needs_dispatcher(const call_frame *call, argument name) {
    PyObject *tensor = call->arguments[name];
    if (!Py_IS_TYPE(tensor, torch_tensor_type()) &&
        !Py_IS_TYPE(tensor, (PyTypeObject *)torch.Parameter))
        return 1;
    /* Autograd must see a write to `out` as a copy, and C would read a number without its graph. */
    if (is_number(name) || call_has(call, ARG_OUT) || call_has(call, ARG_SUM_OUT))
        return torch.needs_gradient(tensor);
    return 0;
}

static PyObject *arguments_by_name(const call_frame *call) {
    PyObject *dict = PyDict_New();
    for (const argument *p = call->signature->parameters; dict && *p != ARG_END; p++)
        if (call->arguments[*p] &&
            PyDict_SetItem(dict, argument_keyword(*p), call->arguments[*p]) < 0)
            Py_CLEAR(dict);
    return dict;
}

static void dispatch(call_frame *call) {
    PyObject *arguments = arguments_by_name(call);
    call_hand_over(call, arguments ? PyObject_CallFunction(torch.dispatch, "sN",
                                                           call->signature->function, arguments)
                                   : NULL);
}

static bool has_operator(const call_frame *call) {
    PyObject *wants_stats = call->arguments[ARG_RETURN_STATS];
    return torch_find_node(call) && !call_has(call, ARG_STATS) &&
           (!wants_stats || wants_stats == Py_False);
}

static bool is_led_by_tensor(const call_frame *call) {
    const argument *first = call->signature->parameters;
    while (!call_has(call, *first))
        first++;
    return torch_kind.owns(call->arguments[*first]);
}

void torch_choose_route(call_frame *call) {
    if (is_kernel_call) {
        is_kernel_call = false;
        call->route = ROUTE_KERNEL;
        return;
    }
    if (call_failed(call))
        return;

    argument culprit = ARG_END;
    int must = 0;
    for (const argument *p = call->signature->parameters; *p != ARG_END && !must; p++) {
        if (call->arguments[*p] && torch_kind.owns(call->arguments[*p])) {
            culprit = *p;
            must = torch_api_load() ? needs_dispatcher(call, *p) : -1;
        }
    }
    if (culprit == ARG_END)
        return;
    if (!must)
        must = torch_has_tangents() ? 1 : torch.is_tracing();
    /* These two would like to see the call, but get no wrong result without. */
    int should = must ? must : torch_is_profiling() ? 1 : torch.has_function_mode();

    if (should < 0)
        call_blame(call, culprit);
    else if (should && is_led_by_tensor(call) && has_operator(call))
        dispatch(call);
    else if (must && !is_led_by_tensor(call))
        call_refuse(call, culprit, PyExc_TypeError,
                    "PyTorch must follow this tensor into the result, so pass a tensor as %s too",
                    argument_names[call->signature->parameters[0]]);
    else if (must)
        call_refuse(call, culprit, PyExc_TypeError,
                    "this call has no form in torch.ops, so it takes only plain dense tensors on "
                    "the CPU or CUDA, outside tracing and transforms, and no gradient through "
                    "`out` or a number");
}

void torch_reroute(call_frame *call, argument name) {
    if (call->route == ROUTE_KERNEL || !PyErr_ExceptionMatches(PyExc_Exception) ||
        !has_operator(call) || !is_led_by_tensor(call)) {
        call_blame(call, name);
        return;
    }
    PyErr_Clear();
    dispatch(call);
}

static bool overrides_torch_functions(PyObject *object) {
    return object && !torch_kind.owns(object) &&
           PyObject_HasAttrString((PyObject *)Py_TYPE(object), "__torch_function__");
}

void torch_trace_proxies(call_frame *call) {
    PyObject *type, *error, *traceback, *proxy = NULL;
    PyErr_Fetch(&type, &error, &traceback);
    bool has_candidate = false;
    for (const argument *p = call->signature->parameters; *p != ARG_END; p++)
        has_candidate |= overrides_torch_functions(call->arguments[*p]);
    if (has_candidate && torch_tensor_type() && torch_api_load() && torch_find_node(call))
        proxy = PyObject_CallFunction(torch.trace_call, "sN", call->signature->function,
                                      arguments_by_name(call));
    if (proxy == Py_None || (!proxy && !PyErr_Occurred())) {
        Py_XDECREF(proxy);
        PyErr_Restore(type, error, traceback);
        return;
    }
    Py_XDECREF(type);
    Py_XDECREF(error);
    Py_XDECREF(traceback);
    call_hand_over(call, proxy);
}

PyObject *torch_open_uploaded(const call_frame *call, PyObject *object, array_role role,
                              array_view *view) {
    PyObject *tensor = PyObject_CallFunction(torch.upload, "Oi", object, call->device.index);
    PyObject *opened = tensor ? torch_kind.open(tensor, role, view) : NULL;
    Py_XDECREF(tensor);
    return opened;
}

/* ---- Recording ------------------------------------------------------------------------------- */

void torch_admit(call_frame *call, argument name, PyObject *tensor) {
    if (call->route == ROUTE_KERNEL || call_failed(call))
        return;
    if (call->route == ROUTE_NO_TENSOR)
        call->route = ROUTE_DIRECT;
    /* Once one operand has a node coming, only a Welford's statistics can still be dropped. */
    if (call->route == ROUTE_RECORDED && name != ARG_STATS)
        return;
    int needed = torch.needs_gradient(tensor);
    if (needed < 0)
        call_blame(call, name);
    else if (needed && call->kind != &torch_kind && call->leader != ARG_END)
        call_refuse(call, name, PyExc_TypeError,
                    "requires grad, but %s is no tensor; pass one, or detach this",
                    argument_names[call->leader]);
    else if (needed && (!torch_find_node(call) || name == ARG_STATS))
        call_refuse(call, name, PyExc_ValueError,
                    "requires grad, which a Welford, Rotation or DeviceArray would drop; detach "
                    "it, or work under torch.no_grad()");
    else if (needed)
        call->route = ROUTE_RECORDED;
}

/* ---- The way back from the dispatcher -------------------------------------------------------- */

typedef PyObject *fastcall_function(PyObject *, PyObject *const *, Py_ssize_t, PyObject *);

PyDoc_STRVAR(run_kernel_doc,
             "run_kernel(function, /, **arguments)\n--\n\n"
             "Call a function of this module as the kernel of a PyTorch operator, which is never\n"
             "dispatched or recorded.");

static PyObject *run_kernel(PyObject *module, PyObject *const *args, Py_ssize_t nargs,
                            PyObject *kwnames) {
    if (nargs != 1 || !PyCFunction_Check(args[0]) || PyCFunction_GetSelf(args[0]) != module) {
        PyErr_SetString(PyExc_TypeError, "run_kernel() takes one function of this module");
        return NULL;
    }
    fastcall_function *run = (fastcall_function *)(void (*)(void))PyCFunction_GetFunction(args[0]);
    is_kernel_call = true;
    PyObject *result = run(module, args + 1, 0, kwnames);
    is_kernel_call = false;
    return result;
}

PyMethodDef torch_functions[] = {
    FASTCALL_ENTRY(run_kernel, 0),
    {0},
};
