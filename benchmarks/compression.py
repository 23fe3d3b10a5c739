"""Top-1 accuracy, sparsity and compile time under --quantize and --prune. Accuracy is that of the Python reference.

python benchmarks/compression.py [--cases DIR]
"""

import time
from pathlib import Path

import numpy as np
from common import MODELS, argument_parser, print_table

import nncc

INT8 = {"quantize": "int8"}


def pruned(*requests):
    return [{**INT8, "prune": request} for request in requests]


def trials(cases):
    """Each model with its calibration data, its labelled data, and the options to try."""
    if not cases:
        data = MODELS / "fashion_calibration.npz", MODELS / "fashion_samples.npz"
        yield "fashion", MODELS / "fashion.onnx", *data, [INT8, *pruned(0.5, "2:4")]
        return
    uncalibrated = [{"prune": share, "calibration": None} for share in (0.8, 0.9)]
    for case, data, options in [
        ("tiny/kws_f32", "tiny/kws_f32", [INT8, *pruned(0.5)]),
        ("tiny/kws_int8", "tiny/kws_f32", [{"prune": 0.5}]),
        ("fashion/fashion_cnn", "fashion", [INT8, *pruned(0.8, 0.9, "2:4", "1x4:0.8", "channels:0.4"), *uncalibrated]),
        ("fashion/fashion_lstm", "fashion", [INT8, *pruned(0.7)]),
        ("fashion/fashion_capsnet", "fashion", [INT8]),
    ]:
        files = cases / case / "model.onnx", cases / data / "calibration.npz", cases / data / "eval.npz"
        yield Path(case).name, *files, options


def rows(cases):
    for name, model, calibration, labelled, options in trials(cases):
        data = np.load(labelled)
        for settings in [{}, *({"calibration": calibration, **lossy} for lossy in options)]:
            start = time.process_time()
            compiled = nncc.compile(model, **settings)
            seconds = time.process_time() - start
            (scores,) = compiled.run(data["x"]).values()
            top1 = np.mean(scores.reshape(len(scores), -1).argmax(axis=1) == data["y"])
            flags = " ".join(f"--{key} {value}" for key, value in settings.items() if key != "calibration")
            label = f"`{flags}`" + ("" if settings["calibration"] else ", no data") if settings else "none"
            yield name, label, f"{top1:.2%}", f"{compiled.report['sparsity']:.1%}", f"{seconds:.1f}"


def main():
    parser = argument_parser(__doc__, cases="a folder of model cases, with tiny/ and fashion/")
    print_table(("Model", "Options", "Top-1", "Sparsity", "Seconds"), rows(parser.parse_args().cases))


if __name__ == "__main__":
    main()
