/* Included ahead of a model's C for the emulator. A mark is one no-op, which is not charged for, and a pair of words
 * (its address, a layer's index or -1 for an end) in a section that is not loaded. `index` must be a constant. */
#ifdef __riscv
#define NNCC_BARE_OPERAND "%0"
#else
#define NNCC_BARE_OPERAND "%c0"
#endif
#define NNCC_LAYER_MARK(index)                          \
    __asm__ volatile("1: nop\n"                         \
                     ".pushsection .layer_marks, \"\"\n" \
                     ".4byte 1b, " NNCC_BARE_OPERAND "\n" \
                     ".popsection"                      \
                     : : "i"(index) : "memory")
