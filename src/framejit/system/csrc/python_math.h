/* <math.h>, with the very functions that Python's `math` module calls. */
#ifndef FRAMEJIT_PYTHON_MATH_H
#define FRAMEJIT_PYTHON_MATH_H

#include <math.h>

#ifdef _WIN32
/* The compiler's own library has these too, with other last bits, and the linker prefers it. */
extern double (*__imp_exp)(double), (*__imp_log)(double), (*__imp_sin)(double),
    (*__imp_cos)(double), (*__imp_pow)(double, double);
#define exp(x) __imp_exp(x)
#define log(x) __imp_log(x)
#define sin(x) __imp_sin(x)
#define cos(x) __imp_cos(x)
#define pow(x, y) __imp_pow(x, y)
#endif

#endif
