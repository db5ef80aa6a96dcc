#include "ops/complex.h"

Complex complex_real(Expr re)
{
    return (Complex){re, number(re, 0)};
}

Complex complex_scale(Complex z, Expr factor)
{
    return (Complex){mul(z.re, factor), mul(z.im, factor)};
}

Complex complex_choose(Expr condition, Complex yes, Complex no)
{
    return (Complex){choose(condition, yes.re, no.re), choose(condition, yes.im, no.im)};
}

Complex complex_turn(Complex z, int quarters)
{
    if (quarters & 1)
        z = (Complex){neg(z.im), z.re};
    return quarters & 2 ? (Complex){neg(z.re), neg(z.im)} : z;
}

Complex complex_add(Complex a, Complex b)
{
    return (Complex){add(a.re, b.re), add(a.im, b.im)};
}

Complex complex_sub(Complex a, Complex b)
{
    return (Complex){sub(a.re, b.re), sub(a.im, b.im)};
}

Complex complex_mul(Complex a, Complex b)
{
    return (Complex){sub(mul(a.re, b.re), mul(a.im, b.im)), add(mul(a.re, b.im), mul(a.im, b.re))};
}

/* Smith's method: dividing through by the divisor's larger part keeps the intermediates in range. */
Complex complex_div(Complex a, Complex b)
{
    Expr flat = at_most(unary(ABS, b.im), unary(ABS, b.re));
    Expr large = choose(flat, b.re, b.im), small = choose(flat, b.im, b.re);
    Expr first = choose(flat, a.re, a.im), second = choose(flat, a.im, a.re);
    Expr ratio = divide(small, large), factor = reciprocal(mul_add(small, ratio, large));
    Expr re = mul(mul_add(second, ratio, first), factor), im = mul(mul_add(neg(first), ratio, second), factor);
    Expr by_zero = both(flat, is_zero(large)), zero = number(large, 0);
    return (Complex){choose(by_zero, divide(a.re, zero), re),
                     choose(by_zero, divide(a.im, zero), choose(flat, im, neg(im)))};
}

Complex complex_reciprocal(Complex z)
{
    return complex_div(complex_real(number(z.re, 1)), z);
}

Expr complex_abs(Complex z)
{
    return binary(HYPOT, z.re, z.im);
}

/* The root's larger part comes from a sum, so nothing cancels; the other follows from it. */
Complex complex_sqrt(Complex z)
{
    Expr large = unary(SQRT, add(scale(complex_abs(z), 0.5), scale(unary(ABS, z.re), 0.5)));
    Expr small = choose(is_zero(large), large, divide(scale(unary(ABS, z.im), 0.5), large));
    Expr left = below(z.re, 0);
    return (Complex){choose(left, small, large), binary(COPYSIGN, choose(left, large, small), z.im)};
}

/* size * sin(angle), which is the angle's zero even for an infinite size. */
static Expr times_sine(Expr size, Expr angle)
{
    return choose(is_zero(angle), angle, mul(size, unary(SIN, angle)));
}

Complex complex_exp(Complex z)
{
    Expr size = unary(EXP, z.re);
    return (Complex){mul(size, unary(COS, z.im)), times_sine(size, z.im)};
}

Complex complex_expm1(Complex z)
{
    Expr half_sine = unary(SIN, scale(z.im, 0.5));
    return (Complex){sub(mul(unary(EXPM1, z.re), unary(COS, z.im)), scale(square(half_sine), 2)),
                     times_sine(unary(EXP, z.re), z.im)};
}

Complex complex_log(Complex z)
{
    return (Complex){unary(LOG, complex_abs(z)), binary(ATAN2, z.im, z.re)};
}

Complex complex_log1p(Complex z)
{
    Complex plain = complex_log((Complex){offset_by(z.re, 1), z.im});
    Expr near_zero = scale(unary(LOG1P, mul_add(z.re, offset_by(z.re, 2), square(z.im))), 0.5);
    return (Complex){choose(below(complex_abs(z), 0.5), near_zero, plain.re), plain.im};
}

Complex complex_pow(Complex base, Complex exponent)
{
    Complex general = complex_exp(complex_mul(exponent, complex_log(base)));
    Expr vanishes = both(both(is_zero(base.re), is_zero(base.im)), above(exponent.re, 0));
    general = complex_choose(vanishes, complex_real(number(base.re, 0)), general);
    return complex_choose(both(is_zero(exponent.re), is_zero(exponent.im)), complex_real(number(base.re, 1)), general);
}

Complex complex_sinh(Complex z)
{
    return (Complex){mul(unary(SINH, z.re), unary(COS, z.im)), times_sine(unary(COSH, z.re), z.im)};
}

Complex complex_cosh(Complex z)
{
    return (Complex){mul(unary(COSH, z.re), unary(COS, z.im)), times_sine(unary(SINH, z.re), z.im)};
}

/* (tanh x + i tan y) / (1 + i tanh x tan y), multiplied out so that nothing overflows or cancels. */
Complex complex_tanh(Complex z)
{
    Expr hyperbolic = unary(TANH, z.re), circular = unary(TAN, z.im);
    Expr divisor = offset_by(square(mul(hyperbolic, circular)), 1), secant = reciprocal(unary(COSH, z.re));
    return (Complex){divide(mul(hyperbolic, offset_by(square(circular), 1)), divisor),
                     divide(mul(circular, square(secant)), divisor)};
}

/* The inverse sine and cosine both come from the roots of 1 - z and 1 + z (Kahan, "Branch cuts", 1987). */
static void side_roots(Complex z, Complex *minus, Complex *plus)
{
    *minus = complex_sqrt((Complex){one_minus(z.re), neg(z.im)});
    *plus = complex_sqrt((Complex){offset_by(z.re, 1), z.im});
}

Complex complex_asin(Complex z)
{
    Complex minus, plus;
    side_roots(z, &minus, &plus);
    return (Complex){binary(ATAN2, z.re, complex_mul(minus, plus).re),
                     unary(ASINH, sub(mul(minus.re, plus.im), mul(minus.im, plus.re)))};
}

Complex complex_acos(Complex z)
{
    Complex minus, plus;
    side_roots(z, &minus, &plus);
    return (Complex){scale(binary(ATAN2, minus.re, plus.re), 2), neg(complex_asin(z).im)};
}

Complex complex_atanh(Complex z)
{
    return complex_scale(complex_sub(complex_log1p(z), complex_log1p(complex_turn(z, 2))), number(z.re, 0.5));
}
