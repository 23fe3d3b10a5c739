/* Zig's freestanding targets have no C library, but its compiler runtime defines these. */
#ifndef NNCC_BOARD_STRING_H
#define NNCC_BOARD_STRING_H

#include <stddef.h>

int memcmp(const void *left, const void *right, size_t bytes);
void *memcpy(void *restrict to, const void *restrict from, size_t bytes);
void *memmove(void *to, const void *from, size_t bytes);
void *memset(void *to, int value, size_t bytes);

#endif
