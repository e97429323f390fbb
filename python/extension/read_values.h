/* Arguments that are not arrays. Each `fallback` is the value of one that was left out. */
#ifndef LANEWISE_PYTHON_READ_VALUES_H
#define LANEWISE_PYTHON_READ_VALUES_H

#include "call.h"

double read_number(call_frame *call, argument name, double fallback);
int64_t read_integer(call_frame *call, argument name, int64_t fallback);
bool read_flag(call_frame *call, argument name);

/* Which of two strings was given. */
int read_choice(call_frame *call, argument name, const char *const choices[2], int fallback);

/* A sequence of integers, which lives until the call ends. None has a count of 0. */
const int64_t *read_integers(call_frame *call, argument name, int64_t *count);

#endif
