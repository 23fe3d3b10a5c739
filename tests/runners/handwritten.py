"""Small compiled folders written by hand, so that the runners are tested apart from the compiler."""

import json

import numpy as np

HEADER = """
#include <stdint.h>
#define {NAME}_EXTERNAL_BYTES {external_bytes}
typedef struct {{ uint32_t words[{words}]; uint8_t *external; }} {name}_arena;
typedef struct {{ uint8_t bytes[{external_bytes} + 1]; }} {name}_external;
void {name}_init({name}_arena *arena{external_parameter});
int {name}_run({name}_arena *arena);
{accessors}
"""

SOURCE = """
#include <string.h>
#include "{name}.h"
#ifndef {NAME}_LAYER_BEGIN
#define {NAME}_LAYER_BEGIN(index)
#define {NAME}_LAYER_END(index)
#endif
{prelude}
void {name}_init({name}_arena *arena{external_parameter}) {{ (void)arena; {init} }}
int {name}_run({name}_arena *arena) {{ (void)arena; {pointers} {body} return 0; }}
"""

C_TYPES = {"bool": "uint8_t", "float16": "uint16_t", "float32": "float"}
WORD = ("int32", [1])


def write_folder(
    folder, body, *, inputs=None, outputs=None, name="net", core=None, layers=(), prelude="", init="", external_bytes=0
):
    """`inputs` and `outputs` map names to (dtype, shape). In `body`, each name points to its tensor."""
    ports = {"input": {"x": WORD} if inputs is None else inputs, "output": {"y": WORD} if outputs is None else outputs}
    report = {"name": name, "target": core or "portable", "core": core, "cycles": 0}
    report["layers"] = [{"name": layer} for layer in layers]
    accessors, pointers, words = [], [], 2  # the first two words are free for state
    for kind, tensors in ports.items():
        report[f"{kind}s"] = [{"name": key, "dtype": dtype, "shape": shape} for key, (dtype, shape) in tensors.items()]
        for index, (key, (dtype, shape)) in enumerate(tensors.items()):
            function = f"{name}_{kind}_{index}"
            accessors.append(f"static inline void *{function}({name}_arena *a) {{ return a->words + {words}; }}")
            pointers.append(f"{C_TYPES.get(dtype, dtype + '_t')} *{key} = {function}(arena); (void){key};")
            words += np.empty(shape, dtype).nbytes // 8 * 2 + 2
    fields = {
        "name": name,
        "NAME": name.upper(),
        "external_parameter": f", {name}_external *external" if external_bytes else "",
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "report.json").write_text(json.dumps({**report, "format_version": 1, "arena_bytes": 4 * words}))
    (folder / f"{name}.h").write_text(
        HEADER.format(**fields, words=words, external_bytes=external_bytes, accessors="\n".join(accessors))
    )
    (folder / f"{name}.c").write_text(
        SOURCE.format(**fields, prelude=prelude, init=init, pointers=" ".join(pointers), body=body)
    )
    return folder


def words(*values):
    """The default input, with one sample for each value."""
    return {"x": np.array(values, np.int32).reshape(-1, 1)}


def naked(name, *instructions):
    """A C function `void name(int32_t *)` of just these instructions."""
    text = "".join(f'"{instruction}\\n"' for instruction in instructions)
    return f"__attribute__((naked, noinline)) void {name}(int32_t *p __attribute__((unused))) {{ __asm__({text}); }}\n"
