#include "read_values.h"

double read_number(call_frame *call, argument name, double fallback) {
    PyObject *object = call_argument(call, name);
    if (!object)
        return fallback;
    double number = PyFloat_AsDouble(object);
    if (number == -1.0 && PyErr_Occurred())
        call_blame(call, name);
    return number;
}

static int64_t to_integer(call_frame *call, argument name, PyObject *object) {
    int64_t integer = PyLong_AsLongLong(object);
    if (integer == -1 && PyErr_Occurred())
        call_blame(call, name);
    return integer;
}

int64_t read_integer(call_frame *call, argument name, int64_t fallback) {
    PyObject *object = call_argument(call, name);
    return object ? to_integer(call, name, object) : fallback;
}

bool read_flag(call_frame *call, argument name) {
    PyObject *object = call_argument(call, name);
    int truth = object ? PyObject_IsTrue(object) : 0;
    if (truth < 0)
        call_blame(call, name);
    return truth > 0;
}

int read_choice(call_frame *call, argument name, const char *const choices[2], int fallback) {
    PyObject *object = call_argument(call, name);
    if (!object)
        return fallback;
    bool is_string = PyUnicode_Check(object);
    for (int i = 0; is_string && i < 2; i++)
        if (PyUnicode_CompareWithASCIIString(object, choices[i]) == 0)
            return i;
    call_refuse(call, name, is_string ? PyExc_ValueError : PyExc_TypeError,
                "expected '%s' or '%s', not %R", choices[0], choices[1], object);
    return fallback;
}

const int64_t *read_integers(call_frame *call, argument name, int64_t *count) {
    *count = 0;
    if (!call_has(call, name))
        return NULL;
    PyObject *items = PySequence_Tuple(call_argument(call, name));
    if (!items) {
        call_blame(call, name);
        return NULL;
    }

    Py_ssize_t length = PyTuple_Size(items);
    PyObject *storage =
        call_keep(call, PyByteArray_FromStringAndSize(NULL, length * (Py_ssize_t)sizeof(int64_t)));
    int64_t *integers = storage && length > 0 ? (void *)PyByteArray_AsString(storage) : NULL;
    for (; *count < length && !call_failed(call); ++*count)
        integers[*count] = to_integer(call, name, PyTuple_GetItem(items, *count));
    Py_DECREF(items);
    return integers;
}
