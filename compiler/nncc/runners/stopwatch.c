/* The emulator's hooks: they count cycles, and check alignment. They are C because calls into Python would take far
 * longer than the emulation. stopwatch.py mirrors these structures, and supplies every cost. */
#include <stdint.h>

enum { MAX_NESTING = 64, MAX_CACHE_LINES = 4096 };
enum { RUNNING, OUT_OF_INSTRUCTIONS, UNDECODABLE, UNPAIRED_MARKS, UNALIGNED };
enum { NO_MARK = 0, END_MARK = -1 }; /* any other mark is the account that begins */

typedef struct {
    int32_t mark;
    int32_t aligned_register; /* one that must hold a multiple of 4, or 0 */
    uint8_t bytes; /* 0 until decoded */
    uint8_t cycles, pipelined_saving, opens_pipeline;
} Instruction;

typedef struct {
    uint64_t cycles, instructions;
} Account;

typedef struct {
    /* Set once. */
    Instruction *code;  /* one for each halfword */
    uint64_t *last_use; /* for each line of code: when it was last fetched, or 0 while it is not in the cache */
    Account *accounts;  /* 0 is for the code between layers */
    void (*decode)(uint32_t address, uint32_t bytes);
    int (*stop)(void *engine);
    int (*read_register)(void *engine, int id, void *value);
    uint32_t code_start, code_bytes;
    uint32_t taken_branch, cache_lines, cache_line_shift, cache_miss;
    /* Reset for each call of the firmware. */
    int64_t instructions_left;
    uint64_t fetches;
    uint32_t outcome, block_start, block_end, pipeline_open, depth, lines_held;
    uint32_t open_accounts[MAX_NESTING];
    uint32_t cache[MAX_CACHE_LINES];
} Stopwatch;

/* The cycles that fetching from a line of code adds. */
static uint32_t fetch(Stopwatch *watch, uint32_t line)
{
    int hit = watch->last_use[line] != 0;
    watch->last_use[line] = ++watch->fetches;
    if (hit)
        return 0;
    if (watch->lines_held < watch->cache_lines) {
        watch->cache[watch->lines_held++] = line;
    } else {
        uint32_t *oldest = watch->cache;
        for (uint32_t *held = oldest + 1; held < watch->cache + watch->cache_lines; held++)
            if (watch->last_use[*held] < watch->last_use[*oldest])
                oldest = held;
        watch->last_use[*oldest] = 0;
        *oldest = line;
    }
    return watch->cache_miss;
}

static uint32_t charge_block(Stopwatch *watch, uint32_t address, uint32_t bytes)
{
    uint32_t start = address - watch->code_start, end = start + bytes;
    if (start >= watch->code_bytes || end > watch->code_bytes)
        return UNDECODABLE;

    Account *account = &watch->accounts[watch->open_accounts[watch->depth]];
    if (address != watch->block_end) {
        account->cycles += watch->taken_branch;
        watch->pipeline_open = 0;
    }
    watch->block_start = address;
    watch->block_end = address + bytes;

    uint32_t next_line = start >> watch->cache_line_shift;
    for (uint32_t at = start; at < end;) {
        const Instruction *instruction = &watch->code[at / 2];
        if (instruction->bytes == 0)
            watch->decode(watch->code_start + at, end - at);
        if (instruction->bytes == 0)
            return UNDECODABLE;
        at += instruction->bytes;
        for (; next_line <= (at - 1) >> watch->cache_line_shift; next_line++)
            account->cycles += fetch(watch, next_line);

        if (instruction->mark == NO_MARK) {
            account->cycles += instruction->cycles - watch->pipeline_open * instruction->pipelined_saving;
            account->instructions++;
            watch->pipeline_open = instruction->opens_pipeline;
        } else {
            uint32_t depth = instruction->mark == END_MARK ? watch->depth - 1 : watch->depth + 1;
            if (depth >= MAX_NESTING) /* an end too many wraps round */
                return UNPAIRED_MARKS;
            if (instruction->mark != END_MARK)
                watch->open_accounts[depth] = (uint32_t)instruction->mark;
            watch->depth = depth;
            account = &watch->accounts[watch->open_accounts[depth]];
        }
        if (--watch->instructions_left < 0)
            return OUT_OF_INSTRUCTIONS;
    }
    return RUNNING;
}

/* A UC_HOOK_BLOCK callback. */
void on_block(void *engine, uint64_t address, uint32_t bytes, Stopwatch *watch)
{
    if (watch->outcome == RUNNING)
        watch->outcome = charge_block(watch, (uint32_t)address, bytes);
    if (watch->outcome != RUNNING)
        watch->stop(engine);
}

/* A UC_HOOK_CODE callback. Unicorn does not call it for an instruction whose condition fails. */
void on_instruction(void *engine, uint64_t address, uint32_t bytes, Stopwatch *watch)
{
    (void)bytes;
    if (watch->outcome != RUNNING)
        return;
    int id = watch->code[(address - watch->code_start) / 2].aligned_register;
    if (id != 0) {
        uint32_t base;
        watch->read_register(engine, id, &base);
        if (base % 4 != 0)
            watch->outcome = UNALIGNED; /* the next block stops */
    }
}
