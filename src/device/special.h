/* Scalar functions that the C library lacks. The interpreter and CPU kernels compile this file. */

/* Halley's method from Winitzki's approximation, which is within 0.2%. Near 1 it solves for erfc, whose small values
 * keep their digits. */
DEVICE double inverse_erf(double value)
{
    double size = __builtin_fabs(value);
    if (!(size < 1))
        return size == 1 ? value * __builtin_inf() : __builtin_nan("");
    double logarithm = __builtin_log((1 - size) * (1 + size)), middle = 4.3307467 + logarithm / 2;
    double x = size < 0.01 ? size : __builtin_sqrt(__builtin_sqrt(middle * middle - logarithm / 0.147) - middle);
    for (int step = 0; step < 4; step++) {
        double excess = size < 0.5 ? __builtin_erf(x) - size : (1 - size) - __builtin_erfc(x);
        double move = excess / (1.1283791670955126 * __builtin_exp(-x * x));
        x -= move / (1 + x * move);
    }
    return __builtin_copysign(x, value);
}
