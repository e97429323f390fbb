#include "devices.h"

#include "errors.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

device_spelling spell_device(lw_device device) {
    device_spelling spelling;
    (void)snprintf(spelling.text, sizeof spelling.text, device.index ? "%s:%d" : "%s",
                   lw_device_name(device.kind), device.index);
    return spelling;
}

static bool parse_index(const char *text, const char *end, int32_t *index) {
    *index = 0;
    if (text == end)
        return true;
    if (text[0] != ':' || !isdigit((unsigned char)text[1]))
        return false;
    char *stop;
    long long value = strtoll(text + 1, &stop, 10);
    *index = (int32_t)value;
    return stop == end && value <= INT32_MAX;
}

static bool parse_device(const char *text, const char *end, lw_device *device) {
    const char *name;
    for (device->kind = LW_CPU; (name = lw_device_name(device->kind)); device->kind++)
        if (strncmp(text, name, strlen(name)) == 0)
            return parse_index(text + strlen(name), end, &device->index);
    return false;
}

lw_device read_device(call_frame *call) {
    lw_device device = {LW_CPU, 0};
    PyObject *given = call_argument(call, ARG_DEVICE);
    if (!given)
        return device;

    Py_ssize_t length;
    const char *text = NULL;
    if (PyUnicode_Check(given))
        text = PyUnicode_AsUTF8AndSize(given, &length);
    else
        raise_wrong_type("a string such as 'cuda'", given);

    if (!text)
        call_blame(call, ARG_DEVICE);
    else if (parse_device(text, text + length, &device))
        call_check(call, lw_device_probe(device));
    else
        call_refuse(call, ARG_DEVICE, PyExc_ValueError,
                    "expected 'cpu', 'cuda', 'sophgo' or 'ascend', or one with an index such as "
                    "'cuda:1', not %R",
                    given);
    return device;
}

/* The latest failure, less the name of the argument. */
static PyObject *latest_reason(void) {
    const char *message = lw_last_error(), *colon = strstr(message, ": ");
    return PyUnicode_FromFormat("%s", colon ? colon + 2 : message);
}

static bool survey_kind(lw_device_kind kind, PyObject *working, PyObject *reasons) {
    /* A GPU that this build cannot run on may come before one that it can. */
    enum { MAX_GPUS = 64 };
    const Py_ssize_t listed_before = PyList_Size(working);
    for (lw_device device = {kind, 0};; device.index++) {
        if (lw_device_probe(device) != LW_OK) {
            if (kind == LW_CUDA && device.index < MAX_GPUS)
                continue;
            break;
        }
        PyObject *name = PyUnicode_FromString(spell_device(device).text);
        bool is_listed = name && PyList_Append(working, name) == 0;
        Py_XDECREF(name);
        if (!is_listed)
            return false;
    }
    if (PyList_Size(working) > listed_before)
        return true;
    (void)lw_device_probe((lw_device){kind, 0}); /* for the first device's reason */
    PyObject *reason = latest_reason();
    bool is_explained = reason && PyDict_SetItemString(reasons, lw_device_name(kind), reason) == 0;
    Py_XDECREF(reason);
    return is_explained;
}

bool survey_devices(PyObject **working, PyObject **reasons) {
    *working = PyList_New(0);
    *reasons = PyDict_New();
    bool is_well = *working && *reasons;
    for (lw_device_kind kind = LW_CPU; is_well && lw_device_name(kind); kind++)
        is_well = survey_kind(kind, *working, *reasons);
    if (!is_well) {
        Py_CLEAR(*working);
        Py_CLEAR(*reasons);
    }
    return is_well;
}
