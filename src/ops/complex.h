/* Formulas for complex functions. They follow the principal branches, and keep their accuracy for finite operands;
 * C99's results for infinite ones are not reproduced. */
#pragma once

#include "graph/expr.h"

Complex complex_real(Expr re);
Complex complex_scale(Complex z, Expr factor);
Complex complex_choose(Expr condition, Complex yes, Complex no);
/* z * i^quarters */
Complex complex_turn(Complex z, int quarters);
Complex complex_add(Complex a, Complex b);
Complex complex_sub(Complex a, Complex b);
Complex complex_mul(Complex a, Complex b);
Complex complex_div(Complex a, Complex b);
Complex complex_reciprocal(Complex z);
Expr complex_abs(Complex z);
Complex complex_sqrt(Complex z);
Complex complex_exp(Complex z);
Complex complex_expm1(Complex z);
Complex complex_log(Complex z);
Complex complex_log1p(Complex z);
Complex complex_pow(Complex base, Complex exponent);
Complex complex_sinh(Complex z);
Complex complex_cosh(Complex z);
Complex complex_tanh(Complex z);
Complex complex_asin(Complex z);
Complex complex_acos(Complex z);
Complex complex_atanh(Complex z);
