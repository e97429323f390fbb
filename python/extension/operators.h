/* The functions of the module, one table for each family. */
#ifndef LANEWISE_PYTHON_OPERATORS_H
#define LANEWISE_PYTHON_OPERATORS_H

#include <Python.h>

extern PyMethodDef softmax_functions[];
extern PyMethodDef mean_var_functions[];
extern PyMethodDef norm_functions[];
extern PyMethodDef rope_functions[];
extern PyMethodDef runtime_functions[];

#endif
