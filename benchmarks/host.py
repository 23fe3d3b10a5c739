"""Times the `host` target against onnxruntime on one thread: python benchmarks/host.py --cases DIR

The two take turns, so that both see the same machine, and each keeps its fastest call. Both are called from Python on
buffers that they already hold, and both times include taking in the input.
"""

import ctypes
import shlex
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean

import onnxruntime
from common import MODELS, argument_parser, case_models

import nncc
from nncc.runners.toolchain import Builder, host_compiler
from nncc_runtime.data import random_samples

ROUNDS = 10
ROUND_SECONDS = 0.03


def nncc_call(model, folder, flags, optimize):
    """A function that runs one inference, and the inputs that it uses."""
    compiled = nncc.compile(model, target="host", name="net", optimize=optimize)
    compiled.save(folder)
    samples = random_samples(compiled.plan.program.input_specs, 1)
    inputs = {name: x[0, ...] for name, x in samples.items()}
    copies = "".join(f"memcpy(net_input_{i}(&arena), inputs[{i}], NET_INPUT_{i}_BYTES);" for i in range(len(inputs)))
    (folder / "call.c").write_text(
        '#include <string.h>\n#include "net.h"\nstatic net_arena arena __attribute__((aligned(64)));\n'
        f"int call(const void *const *inputs) {{ net_init(&arena); {copies} return net_run(&arena); }}\n"
    )
    arguments = [*folder.glob("*.c"), *flags, "-shared", "-fPIC", "-lm"]
    library = ctypes.CDLL(str(Builder(host_compiler(), folder).build(model, arguments, "net.so")))
    pointers = (ctypes.c_void_p * len(inputs))(*(x.ctypes.data for x in inputs.values()))
    return lambda: library.call(pointers), inputs


def onnxruntime_call(model, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options)
    binding = session.io_binding()
    for name, x in inputs.items():
        binding.bind_cpu_input(name, x)
    for output, value in zip(session.get_outputs(), session.run(None, inputs)):
        binding.bind_ortvalue_output(output.name, onnxruntime.OrtValue.ortvalue_from_numpy(value))
    return lambda: session.run_with_iobinding(binding)


def fastest(call):
    """In microseconds."""
    times, end = [], time.perf_counter() + ROUND_SECONDS
    while (start := time.perf_counter()) < end:
        call()
        times.append(time.perf_counter() - start)
    return min(times, default=float("inf")) * 1e6


def main():
    parser = argument_parser(__doc__, cases="a folder with tiny/*/model.onnx; the default is models/")
    parser.add_argument("--cflags", default="-O2 -march=native", help="write it as --cflags=...")
    parser.add_argument("--optimize", default="balanced")
    options = parser.parse_args()
    if options.cases:
        models = case_models(options.cases, "tiny/*")
    else:
        models = {path.stem: path for path in sorted(MODELS.glob("fashion*.onnx"))}

    print(f"{'model':16}{'nncc, us':>12}{'onnxruntime, us':>18}{'speed-up':>10}")
    speedups = {}
    for name, model in models.items():
        with tempfile.TemporaryDirectory() as folder:
            ours, inputs = nncc_call(model, Path(folder), shlex.split(options.cflags), options.optimize)
            theirs = onnxruntime_call(model, inputs)
            our_time, their_time = map(min, zip(*((fastest(ours), fastest(theirs)) for _ in range(ROUNDS))))
        speedups.setdefault("int8" if "int8" in name else "float", []).append(their_time / our_time)
        print(f"{name:16}{our_time:>12.1f}{their_time:>18.1f}{their_time / our_time:>9.2f}x")
    for kind, ratios in speedups.items():
        print(f"{kind}: geometric mean {geometric_mean(ratios):.2f}x, worst {min(ratios):.2f}x")


if __name__ == "__main__":
    main()
