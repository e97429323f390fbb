/* Arrays in a device's memory. NumPy does any rearranging, on the host. */
#include "device_array.h"

#include "call.h"
#include "devices.h"
#include "errors.h"
#include "numpy_kind.h"

#include <string.h>

static bool succeeds(lw_status status) {
    static const signature no_parameters = {.function = "DeviceArray"};
    if (status != LW_OK)
        raise_status(status, &no_parameters);
    return status == LW_OK;
}

int64_t item_size(lw_dtype dtype) { return PyDataType_ELSIZE(numpy_type(dtype)); }

bool find_span(const lw_tensor *tensor, span *span) {
    *span = (struct span){0, 0};
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->shape[axis] == 0)
            return true;
    span->high = 1;
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t reach, *end = tensor->strides[axis] < 0 ? &span->low : &span->high;
        if (__builtin_mul_overflow(tensor->shape[axis] - 1, tensor->strides[axis], &reach) ||
            __builtin_add_overflow(*end, reach, end))
            return false;
    }
    return true;
}

static void describe(array_view *view, const lw_tensor *tensor) {
    view->tensor = *tensor;
    view->tensor.shape = memcpy(view->shape, tensor->shape, sizeof(int64_t) * tensor->rank);
    view->tensor.strides = memcpy(view->strides, tensor->strides, sizeof(int64_t) * tensor->rank);
}

device_array *new_device_array(const lw_tensor *tensor, device_array *owner) {
    device_array *self = (device_array *)PyType_GenericAlloc(device_array_type, 0);
    if (self) {
        describe(&self->view, tensor);
        self->owner = (device_array *)Py_XNewRef((PyObject *)owner);
    }
    return self;
}

static PyObject *allocate(array_view *view) {
    lw_tensor *tensor = &view->tensor;
    if (!require_numpy_type(tensor->dtype))
        return NULL;
    int64_t bytes = item_size(tensor->dtype);
    for (int axis = 0; axis < tensor->rank; axis++)
        if (__builtin_mul_overflow(bytes, tensor->shape[axis], &bytes))
            return PyErr_NoMemory();

    device_array *self = new_device_array(tensor, NULL);
    if (!self)
        return NULL;
    if (bytes && !succeeds(lw_device_allocate(NULL, tensor->device, bytes, &tensor->data))) {
        Py_DECREF(self);
        return NULL;
    }
    self->view.tensor.data = tensor->data;
    self->capacity = bytes / item_size(tensor->dtype);
    return (PyObject *)self;
}

/* ---- Between the host and the device --------------------------------------------------------- */

typedef enum direction { TO_HOST, TO_DEVICE } direction;

/* Moves all of a tensor's span, gaps included. `host` is element 0, with the same strides. */
static bool transfer(const lw_tensor *tensor, void *host, direction direction) {
    span span;
    if (!find_span(tensor, &span) || span.low == span.high)
        return true;
    int64_t size = item_size(tensor->dtype);
    size_t bytes = (span.high - span.low) * size;
    char *here = (char *)host + span.low * size, *there = (char *)tensor->data + span.low * size;

    PyThreadState *thread = PyEval_SaveThread();
    lw_status status = direction == TO_HOST
                           ? lw_device_read(NULL, tensor->device, here, there, bytes)
                           : lw_device_write(NULL, tensor->device, there, here, bytes);
    PyEval_RestoreThread(thread);
    return succeeds(status);
}

static void *data_of(PyObject *array) { return PyArray_DATA((PyArrayObject *)array); }

/* A NumPy array with the tensor's strides, which borrows the host memory at `data`. */
static PyObject *numpy_view(const lw_tensor *tensor, void *data) {
    npy_intp shape[LW_MAX_RANK], strides[LW_MAX_RANK];
    for (int axis = 0; axis < tensor->rank; axis++) {
        shape[axis] = tensor->shape[axis];
        strides[axis] = tensor->strides[axis] * item_size(tensor->dtype);
    }
    PyArray_Descr *type = numpy_type(tensor->dtype);
    Py_IncRef((PyObject *)type);
    return PyArray_NewFromDescr(&PyArray_Type, type, tensor->rank, shape, strides, data,
                                NPY_ARRAY_WRITEABLE, NULL);
}

/* The same in uninitialised memory of its own. */
static PyObject *new_mirror(const lw_tensor *tensor) {
    span span;
    find_span(tensor, &span);
    array_view flat = {.shape = {span.high - span.low}, .strides = {1}};
    view_init(&flat, tensor->dtype, 1);
    PyObject *memory = numpy_kind.allocate(&flat);
    if (!memory)
        return NULL;

    PyObject *mirror =
        numpy_view(tensor, (char *)flat.tensor.data - span.low * item_size(tensor->dtype));
    if (!mirror)
        Py_DECREF(memory);
    else if (PyArray_SetBaseObject((PyArrayObject *)mirror, memory) < 0)
        Py_CLEAR(mirror);
    return mirror;
}

static PyObject *read_mirror(const lw_tensor *tensor) {
    PyObject *mirror = new_mirror(tensor);
    if (mirror && !transfer(tensor, data_of(mirror), TO_HOST))
        Py_CLEAR(mirror);
    return mirror;
}

/* Takes over the references to the two NumPy arrays. `mirror` is NULL if either was not made. */
static bool write_through(PyObject *values, PyObject *mirror, const lw_tensor *tensor) {
    bool is_written =
        mirror && numpy_kind.copy(mirror, values) && transfer(tensor, data_of(mirror), TO_DEVICE);
    Py_XDECREF(mirror);
    Py_XDECREF(values);
    return is_written;
}

PyObject *download(const device_array *array) {
    PyObject *mirror = read_mirror(&array->view.tensor);
    if (!mirror || !array->owner) /* an owner is dense */
        return mirror;
    PyObject *dense = PyArray_NewCopy((PyArrayObject *)mirror, NPY_KEEPORDER);
    Py_DECREF(mirror);
    return dense;
}

static bool have_same_strides(const lw_tensor *a, const lw_tensor *b) {
    for (int axis = 0; axis < a->rank; axis++)
        if (a->shape[axis] > 1 && a->strides[axis] != b->strides[axis])
            return false;
    return true;
}

static bool write_dense(const lw_tensor *host, const lw_tensor *dense) {
    if (have_same_strides(host, dense))
        return transfer(dense, host->data, TO_DEVICE);
    PyObject *values = numpy_view(host, host->data);
    return write_through(values, values ? new_mirror(dense) : NULL, dense);
}

PyObject *upload(const lw_tensor *host, lw_device device) {
    array_view view;
    layout layout;
    describe(&view, host);
    layout_like(&layout, host);
    dense_strides(&layout, view.strides);
    view.tensor.device = device;
    view.tensor.data = NULL;

    PyObject *array = allocate(&view);
    if (array && !write_dense(host, &view.tensor))
        Py_CLEAR(array);
    return array;
}

/* ---- The kind -------------------------------------------------------------------------------- */

static bool is_device_array(PyObject *object) { return Py_IS_TYPE(object, device_array_type); }

static bool has_values_on(PyObject *object, lw_device device) {
    const lw_tensor *tensor = &((device_array *)object)->view.tensor;
    return is_same_device(tensor->device, device) && tensor->dtype <= LW_F64;
}

/* No type is converted, so C refuses those that do not suit the role. */
static PyObject *open_array(PyObject *object, array_role role, array_view *view) {
    const device_array *array = (device_array *)object;
    if (!is_read_on_host(role)) {
        describe(view, &array->view.tensor);
        return Py_NewRef(object);
    }
    PyObject *host = download(array);
    PyObject *opened = host ? numpy_kind.open(host, role, view) : NULL;
    Py_XDECREF(host);
    return opened;
}

/* Only an output that overlaps an input comes this way. */
static bool copy(PyObject *destination, PyObject *source) {
    const lw_tensor *tensor = &((device_array *)destination)->view.tensor;
    PyObject *values = download((device_array *)source);
    return write_through(values, values ? read_mirror(tensor) : NULL, tensor);
}

const array_kind device_kind = {
    .owns = is_device_array,
    .has_values_on = has_values_on,
    .open = open_array,
    .allocate = allocate,
    .copy = copy,
    .as_result = Py_NewRef,
    .parse_float_type = parse_numpy_float_type,
};
