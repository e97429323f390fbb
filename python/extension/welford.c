#include "welford.h"

#include "errors.h"
#include "object_lock.h"
#include "objects.h"
#include "read_arrays.h"
#include "read_axes.h"
#include "read_values.h"

/* Writers hold the lock for their whole call. Readers hold it only to take a snapshot, which shares
 * the moments: they are copied on write if anything else refers to them. */
typedef struct welford_object {
    PyObject ob_base;
    PyObject *axis; /* an int, a tuple of ints or None */
    int64_t count;
    PyObject *moments; /* NULL until the first chunk gives the rows a shape */
    object_lock lock;
} welford_object;

static PyTypeObject *welford_type;

/* ---- Between objects and C states ------------------------------------------------------------ */

static open_welford with_count(const operand *moments, int64_t count) {
    return (open_welford){{count, moments->view.tensor}, moments->array};
}

static open_welford open_moments(call_frame *call, argument name, PyObject *moments,
                                 int64_t count) {
    return with_count(call_open(call, name, moments, ROLE_VALUES), count);
}

static open_welford open_stats(call_frame *call, argument name, const welford_object *welford) {
    return open_moments(call, name, welford->moments, welford->count);
}

open_welford allocate_stats(call_frame *call, const lw_tensor *x, lw_axes axes) {
    layout layout;
    layout.rank = 0;
    layout_append(&layout, LW_MOMENTS, 0);
    layout_append_reduced(&layout, x, axes, true);
    return with_count(call_allocate(call, &layout, LW_F64), 0);
}

static void store_stats(const call_frame *call, welford_object *self, const open_welford *stats) {
    if (call_failed(call))
        return;
    PyObject *previous = self->moments;
    self->moments = Py_NewRef(stats->moments);
    self->count = stats->state.count;
    Py_XDECREF(previous);
}

static bool acquire_lock(call_frame *call, argument name, welford_object *self) {
    if (!call_failed(call) && !object_lock_acquire(&self->lock))
        call_blame(call, name);
    return !call_failed(call);
}

/* A Welford with the present state of `self`, which the call keeps. NULL if the call has failed. */
static const welford_object *take_snapshot(call_frame *call, argument name, welford_object *self) {
    if (call_failed(call))
        return NULL;
    welford_object *snapshot =
        (welford_object *)call_keep(call, PyType_GenericAlloc(welford_type, 0));
    if (!snapshot || !acquire_lock(call, name, self))
        return NULL;
    snapshot->axis = Py_NewRef(self->axis);
    snapshot->count = self->count;
    snapshot->moments = Py_XNewRef(self->moments);
    object_lock_release(&self->lock);
    return snapshot;
}

static void merge_stats(call_frame *call, const open_welford *source, open_welford *target) {
    const lw_tensor *moments = &source->state.moments;
    if (call_enter(call, moments))
        call_leave_step(call, lw_welford_merge(&call->context, &source->state, &target->state));
}

static open_welford allocate_stats_like(call_frame *call, const open_welford *model) {
    layout layout;
    layout_like(&layout, &model->state.moments);
    return with_count(call_allocate(call, &layout, LW_F64), 0);
}

/* For the holder of the lock: statistics of a non-empty Welford that no reader can see. */
static open_welford open_stats_for_writing(call_frame *call, const welford_object *self) {
    open_welford current = open_stats(call, ARG_STATE, self);
    if (Py_REFCNT(self->moments) <= 2) /* the references of `self` and the call */
        return current;
    open_welford copy = allocate_stats_like(call, &current);
    merge_stats(call, &current, &copy);
    return copy;
}

/* Adds an empty Welford to the result, and gives it unless the call has failed. */
static welford_object *return_new_welford(call_frame *call) {
    PyObject *axis = read_axis(call, LAST_AXIS);
    if (call_failed(call))
        return NULL;
    welford_object *self = (welford_object *)PyType_GenericAlloc(welford_type, 0);
    if (self)
        self->axis = Py_NewRef(axis);
    call_set_last_result(call, (PyObject *)self);
    return self;
}

void return_stats(call_frame *call, const open_welford *stats) {
    store_stats(call, return_new_welford(call), stats);
}

/* A snapshot of the argument, or NULL if the call has failed. */
static const welford_object *read_welford(call_frame *call, argument name) {
    PyObject *object = call_argument(call, name);
    if (object && !Py_IS_TYPE(object, welford_type)) {
        raise_wrong_type("a Welford", object);
        call_blame(call, name);
        return NULL;
    }
    return object ? take_snapshot(call, name, (welford_object *)object) : NULL;
}

static void check_same_axes(call_frame *call, argument name, const welford_object *given,
                            lw_axes axes, int rank) {
    if (resolve_axes(call, given->axis, rank) != axes)
        call_refuse(call, name, PyExc_ValueError,
                    "was gathered with axis=%R; the same axes must be reduced here", given->axis);
}

/* C checks this too, but its message is about the moments, which Python's callers never see. */
static void check_same_rows(call_frame *call, argument name, const open_welford *stats, int rank,
                            const int64_t *shape, lw_axes axes) {
    const lw_tensor *moments = &stats->state.moments;
    if (rank != moments->rank - 1)
        call_refuse(call, name, PyExc_ValueError,
                    "has %d dimensions; expected %d, as in the Welford's chunks", rank,
                    moments->rank - 1);
    for (int axis = 0; axis < rank && !call_failed(call); axis++)
        if (!(axes & LW_AXIS(axis)) && shape[axis] != moments->shape[axis + 1])
            call_refuse(call, name, PyExc_ValueError,
                        "has size %lld on axis %d; expected %lld, as in the Welford's chunks",
                        (long long)shape[axis], axis, (long long)moments->shape[axis + 1]);
}

open_welford read_stats(call_frame *call, const lw_tensor *x, lw_axes axes) {
    const welford_object *given = read_welford(call, ARG_STATS);
    if (!given)
        return (open_welford){0};
    call->arguments[ARG_STATS] = (PyObject *)given; /* autograd saves the state that was used */
    if (!given->moments)
        call_refuse(call, ARG_STATS, PyExc_ValueError, "is empty; update it with each chunk first");
    open_welford stats = open_stats(call, ARG_STATS, given);
    check_same_axes(call, ARG_STATS, given, axes, x->rank);
    check_same_rows(call, ARG_X, &stats, x->rank, x->shape, axes);
    return stats;
}

/* ---- Gathering ------------------------------------------------------------------------------- */

PyDoc_STRVAR(update_doc,
             "update($self, /, chunk)\n--\n\n"
             "Add the next values of each row, and return self.\n\n"
             "Chunks may differ in type and in their lengths along `axis`, and in nothing else.");

static PyObject *update(welford_object *self, PyObject *const *args, Py_ssize_t nargs,
                        PyObject *kwnames) {
    static const signature signature = {"update", .required = 1, .positional = 1,
                                        .parameters = {ARG_CHUNK}};
    call_frame call;
    call_begin(&call, &signature, args, nargs, kwnames);
    const lw_tensor *chunk = read_input(&call, ARG_CHUNK);
    lw_axes axes = resolve_axes(&call, self->axis, chunk->rank);
    if (acquire_lock(&call, ARG_STATE, self)) {
        open_welford stats = self->moments ? open_stats_for_writing(&call, self)
                                           : allocate_stats(&call, chunk, axes);
        check_same_rows(&call, ARG_CHUNK, &stats, chunk->rank, chunk->shape, axes);
        while (call_enter(&call, chunk))
            call_leave(&call, lw_welford_update(&call.context, chunk, for_c(axes), &stats.state));
        store_stats(&call, self, &stats);
        object_lock_release(&self->lock);
    }
    call_set_last_result(&call, Py_NewRef((PyObject *)self));
    return call_end(&call);
}

static void absorb(call_frame *call, argument name, welford_object *self,
                   const open_welford *other) {
    if (!acquire_lock(call, ARG_STATE, self))
        return;
    const lw_tensor *moments = &other->state.moments;
    open_welford stats =
        self->moments ? open_stats_for_writing(call, self) : allocate_stats_like(call, other);
    check_same_rows(call, name, &stats, moments->rank - 1, moments->shape + 1, 0);
    merge_stats(call, other, &stats);
    store_stats(call, self, &stats);
    object_lock_release(&self->lock);
}

PyDoc_STRVAR(merge_doc, "merge($self, /, other)\n--\n\n"
                        "Add all that another Welford has seen of the same rows, and return self.");

static PyObject *merge(welford_object *self, PyObject *const *args, Py_ssize_t nargs,
                       PyObject *kwnames) {
    static const signature signature = {"merge", .required = 1, .positional = 1,
                                        .parameters = {ARG_OTHER}};
    call_frame call;
    call_begin(&call, &signature, args, nargs, kwnames);
    const welford_object *other = read_welford(&call, ARG_OTHER);
    if (other && other->moments) {
        open_welford other_stats = open_stats(&call, ARG_OTHER, other);
        int rank = other_stats.state.moments.rank - 1;
        check_same_axes(&call, ARG_OTHER, other, resolve_axes(&call, self->axis, rank), rank);
        absorb(&call, ARG_OTHER, self, &other_stats);
    }
    call_set_last_result(&call, Py_NewRef((PyObject *)self));
    return call_end(&call);
}

/* ---- Reading --------------------------------------------------------------------------------- */

static PyObject *run_read(call_frame *call, welford_object *self, lw_statistic statistic,
                          double parameter) {
    const welford_object *snapshot = take_snapshot(call, ARG_STATE, self);
    if (!snapshot)
        return call_end(call);
    if (!snapshot->moments)
        call_refuse(call, ARG_STATE, PyExc_ValueError,
                    "this Welford is empty; update it with a chunk first");
    open_welford stats = open_stats(call, ARG_STATE, snapshot);

    layout layout;
    layout_of_statistic(&layout, &stats.state.moments, LW_AXIS(0), false);
    const lw_tensor *out = new_result(call, &layout, LW_F64);
    while (call_enter(call, out))
        call_leave(call, lw_welford_read(&call->context, &stats.state, statistic, parameter, out));
    return call_end(call);
}

static PyObject *get_statistic(welford_object *self, lw_statistic statistic) {
    static const signature no_parameters = {.function = "Welford"};
    call_frame call;
    call_begin(&call, &no_parameters, NULL, 0, NULL);
    return run_read(&call, self, statistic, 0.0);
}

static PyObject *get_mean(PyObject *self, void *Py_UNUSED(closure)) {
    return get_statistic((welford_object *)self, LW_MEAN);
}

static PyObject *get_m2(PyObject *self, void *Py_UNUSED(closure)) {
    return get_statistic((welford_object *)self, LW_M2);
}

static PyObject *get_count(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromLongLong(((welford_object *)self)->count);
}

static PyObject *get_axis(PyObject *self, void *Py_UNUSED(closure)) {
    return Py_NewRef(((welford_object *)self)->axis);
}

static PyObject *get_moments(PyObject *self, void *Py_UNUSED(closure)) {
    PyObject *moments = ((welford_object *)self)->moments;
    return Py_NewRef(moments ? moments : Py_None);
}

PyDoc_STRVAR(variance_doc, "variance($self, /, correction=0)\n--\n\n"
                           "m2 / max(count - correction, 0) for each row.");

static PyObject *variance(welford_object *self, PyObject *const *args, Py_ssize_t nargs,
                          PyObject *kwnames) {
    static const signature signature = {"variance", .positional = 1,
                                        .parameters = {ARG_CORRECTION}};
    call_frame call;
    call_begin(&call, &signature, args, nargs, kwnames);
    return run_read(&call, self, LW_VARIANCE, read_number(&call, ARG_CORRECTION, 0.0));
}

PyDoc_STRVAR(rstd_doc, "rstd($self, /, eps=1e-05)\n--\n\n"
                       "1 / sqrt(m2 / count + eps) for each row: the factor of layer_norm.");

static PyObject *rstd(welford_object *self, PyObject *const *args, Py_ssize_t nargs,
                      PyObject *kwnames) {
    static const signature signature = {"rstd", .positional = 1, .parameters = {ARG_EPS}};
    static const lw_norm_options defaults = LW_LAYER_NORM_OPTIONS_INIT;
    call_frame call;
    call_begin(&call, &signature, args, nargs, kwnames);
    return run_read(&call, self, LW_RSTD, read_number(&call, ARG_EPS, defaults.eps));
}

/* ---- The type -------------------------------------------------------------------------------- */

/* multiprocessing moves a tensor to shared memory, where later updates would reach the receiver. */
static PyObject *export_moments(PyObject *moments) {
    if (!torch_kind.owns(moments))
        return Py_NewRef(moments);
    PyObject *deepcopy = import_name("copy", "deepcopy");
    PyObject *copy = deepcopy ? PyObject_CallFunctionObjArgs(deepcopy, moments, NULL) : NULL;
    Py_XDECREF(deepcopy);
    return copy;
}

static PyObject *reduce(PyObject *self, PyObject *Py_UNUSED(args)) {
    static const signature no_parameters = {.function = "__reduce__"};
    call_frame call;
    call_begin(&call, &no_parameters, NULL, 0, NULL);
    const welford_object *snapshot = take_snapshot(&call, ARG_STATE, (welford_object *)self);
    if (snapshot && snapshot->moments)
        call_set_last_result(&call, Py_BuildValue("O(O)(LN)", welford_type, snapshot->axis,
                                                  (long long)snapshot->count,
                                                  export_moments(snapshot->moments)));
    else if (snapshot)
        call_set_last_result(&call, Py_BuildValue("O(O)", welford_type, snapshot->axis));
    return call_end(&call);
}

/* Merging into the new, empty object checks the pickled state, and copies it. */
static PyObject *set_state(PyObject *self, PyObject *args) {
    static const signature no_parameters = {.function = "__setstate__"};
    long long count;
    PyObject *moments;
    if (!PyArg_ParseTuple(args, "(LO):__setstate__", &count, &moments))
        return NULL;

    call_frame call;
    call_begin(&call, &no_parameters, NULL, 0, NULL);
    open_welford pickled = open_moments(&call, ARG_STATE, moments, count);
    absorb(&call, ARG_STATE, (welford_object *)self, &pickled);
    return call_end(&call);
}

static PyObject *repr(PyObject *object) {
    const welford_object *self = (welford_object *)object;
    return PyUnicode_FromFormat("<Welford axis=%R count=%lld>", self->axis, (long long)self->count);
}

static PyObject *construct(PyTypeObject *Py_UNUSED(type), PyObject *args, PyObject *kwargs) {
    static const signature signature = {"Welford", .positional = 1, .parameters = {ARG_AXIS}};
    call_frame call;
    call_begin_tuple(&call, &signature, args, kwargs);
    return_new_welford(&call);
    return call_end(&call);
}

static void destroy(PyObject *object) {
    welford_object *self = (welford_object *)object;
    Py_XDECREF(self->axis);
    Py_XDECREF(self->moments);
    PyObject_Free(self);
    Py_DECREF((PyObject *)welford_type);
}

PyDoc_STRVAR(
    welford_doc,
    "Welford(axis=-1)\n--\n\n"
    "The running mean and variance of rows that come in chunks along `axis`.\n\n"
    "Statistics are float64, and keep the reduced axes with size 1. Reading one before the\n"
    "first chunk raises ValueError. layer_norm(chunk, stats=...) normalises a chunk by them.\n\n"
    "Any number of threads may use one Welford. Its updates run one at a time.");

bool welford_add_type(PyObject *module) {
    static PyMethodDef methods[] = {
        FASTCALL_ENTRY(update, 0),
        FASTCALL_ENTRY(merge, 0),
        FASTCALL_ENTRY(variance, 0),
        FASTCALL_ENTRY(rstd, 0),
        {"__reduce__", reduce, METH_NOARGS, NULL},
        {"__setstate__", set_state, METH_VARARGS, NULL},
        {0},
    };
    static PyGetSetDef properties[] = {
        {"axis", .get = get_axis, .doc = "The reduced axes: an int, a tuple or None for all."},
        {"count", .get = get_count, .doc = "How many values each row has had."},
        {"mean", .get = get_mean, .doc = "sum(x) / count for each row."},
        {"m2", .get = get_m2, .doc = "sum((x - mean)**2) for each row."},
        {"_moments", .get = get_moments, .doc = "The array that holds the state, or None."},
        {0},
    };
    static PyType_Slot slots[] = {
        {Py_tp_doc, (void *)welford_doc},
        {Py_tp_new, construct},
        {Py_tp_dealloc, destroy},
        {Py_tp_repr, repr},
        {Py_tp_methods, methods},
        {Py_tp_getset, properties},
        {0},
    };
    static PyType_Spec spec = {"lanewise.Welford", .basicsize = sizeof(welford_object),
                               .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE,
                               .slots = slots};
    welford_type = (PyTypeObject *)PyType_FromSpec(&spec);
    return welford_type && PyModule_AddType(module, welford_type) == 0;
}
