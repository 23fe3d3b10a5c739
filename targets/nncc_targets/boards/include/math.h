/* Zig's freestanding targets have no C library, but its compiler runtime defines these. Firmware that calls any
 * function of <math.h> gets musl instead, on the cores that Zig has it for. */
#ifndef NNCC_BOARD_MATH_H
#define NNCC_BOARD_MATH_H

#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")

double cos(double x), exp(double x), fmod(double x, double y), log(double x), sin(double x), sqrt(double x), tan(double x);
float cosf(float x), fmodf(float x, float y), sinf(float x), tanf(float x);

#endif
