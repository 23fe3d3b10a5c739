"""Trains the example model on Fashion-MNIST, and writes its ONNX files and sample data. See README.md here."""

import argparse
import gzip
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from onnxruntime import quantization
from torch import nn

SEED = 0
EPOCHS = 6
BATCH = 64
PEAK_LEARNING_RATE = 0.01
SAMPLES = 100
CALIBRATION_SAMPLES = 128

Split = tuple[np.ndarray, np.ndarray]


def load_split(folder: Path, split: str) -> Split:
    """Images in [0, 1], shaped [N, 1, 28, 28], and their labels."""

    def payload(name: str, header_bytes: int) -> np.ndarray:
        data = gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(data, np.uint8, offset=header_bytes)

    images = payload("images-idx3", 16).reshape(-1, 1, 28, 28).astype(np.float32) / 255
    return images, payload("labels-idx1", 8).astype(np.int64)


def convolution(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, groups=groups, bias=False), nn.BatchNorm2d(outputs)
    )


def separable(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(convolution(inputs, inputs, 3, stride, inputs), nn.ReLU(), convolution(inputs, outputs, 1))


class Residual(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x)


def network() -> nn.Sequential:
    """From images to the logits of the ten classes."""
    return nn.Sequential(
        *(convolution(1, 16, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(separable(16, 32), nn.ReLU()),
        *(separable(32, 64, stride=2), nn.ReLU()),
        *(Residual(separable(64, 64)), nn.ReLU()),
        *(separable(64, 128), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10)),
    )


def train(model: nn.Module, images: torch.Tensor, labels: torch.Tensor, epochs: int = EPOCHS) -> None:
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            layer.to(memory_format=torch.channels_last)  # faster on a CPU
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    batches = len(images) // BATCH
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, PEAK_LEARNING_RATE, total_steps=epochs * batches)
    for epoch in range(epochs):
        total_loss = 0.0
        for batch in torch.randperm(len(images)).split(BATCH)[:batches]:
            loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            total_loss += loss.item()
        print(f"epoch {epoch + 1}/{epochs}: loss {total_loss / batches:.3f}", flush=True)
    model.to(memory_format=torch.contiguous_format)


def export(model: nn.Sequential, path: Path) -> None:
    classifier = model.append(nn.Softmax(dim=1)).eval()
    program = torch.onnx.export(classifier, (torch.zeros(1, 1, 28, 28),), input_names=["x"], output_names=["y"])
    proto = program.model_proto
    graph = proto.graph
    # The exporter records stack traces here, with the paths of the machine that it ran on.
    for item in (proto, graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        item.ClearField("metadata_props")
    onnx.save(proto, path)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, samples: np.ndarray) -> None:
        self.feeds = ({"x": sample} for sample in samples)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


def top_1(path: Path, samples: np.ndarray, labels: np.ndarray) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    return float(np.mean([session.run(None, {"x": x})[0].argmax() == y for x, y in zip(samples, labels)]))


def start(description: str | None) -> tuple[Path, Split, Split]:
    """Reads the command line and seeds PyTorch. Gives the output folder, the training set and the test set."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist", help="the four .gz files")
    parser.add_argument("--output", type=Path, default=Path(__file__).parent, help="the folder to write to")
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(SEED)
    torch.set_num_threads(1)  # so that the result does not depend on the number of cores
    return arguments.output, load_split(arguments.data, "train"), load_split(arguments.data, "t10k")


def main() -> None:
    folder, (train_images, train_labels), (test_images, test_labels) = start(__doc__)
    model = network()
    train(model, torch.from_numpy(train_images), torch.from_numpy(train_labels))

    # A sample has the shape of the model's input, batch axis included.
    calibration, test_samples = train_images[:CALIBRATION_SAMPLES, None], test_images[:, None]
    np.savez_compressed(folder / "fashion_calibration.npz", x=calibration)
    np.savez_compressed(folder / "fashion_samples.npz", x=test_samples[:SAMPLES], y=test_labels[:SAMPLES])
    float_path, int8_path = folder / "fashion.onnx", folder / "fashion_int8.onnx"
    export(model, float_path)
    quantization.quantize_static(
        float_path,
        int8_path,
        Calibration(calibration),
        quant_format=quantization.QuantFormat.QDQ,
        per_channel=True,
        activation_type=quantization.QuantType.QInt8,
        weight_type=quantization.QuantType.QInt8,
    )
    for path in (float_path, int8_path):
        print(f"{path.name}: top-1 {top_1(path, test_samples, test_labels):.2%}")


if __name__ == "__main__":
    main()
