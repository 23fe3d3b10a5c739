"""Writes models/*_torchscript.onnx and models/*_dynamo.onnx, with random weights. Needs torch and onnxscript."""

from pathlib import Path
from typing import ClassVar

import torch
from stripping import save_stripped
from torch import nn
from torch.nn import functional


def block(inputs, outputs, kernel=1, stride=1, groups=1, activation=nn.Hardswish):
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    nn.init.kaiming_normal_(conv.weight)
    norm = nn.BatchNorm2d(outputs)
    nn.init.normal_(norm.bias, std=0.2)
    nn.init.uniform_(norm.running_var, 0.5, 1.5)
    return nn.Sequential(conv, norm, activation())


class MobileNet(nn.Module):
    """An inverted residual with squeeze-and-excite."""

    inputs: ClassVar = {"image": (1, 3, 16, 16)}
    outputs = ("scores",)

    def __init__(self):
        super().__init__()
        self.stem = block(3, 8, 3, 2)
        self.expand = nn.Sequential(block(8, 24, activation=nn.ReLU6), block(24, 24, 5, groups=24))
        self.excite = nn.Sequential(
            nn.AdaptiveAvgPool2d(1), nn.Conv2d(24, 8, 1), nn.ReLU(), nn.Conv2d(8, 24, 1), nn.Hardsigmoid()
        )
        self.project = block(24, 8, activation=nn.Identity)
        self.head = nn.Sequential(block(8, 16), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(16, 10))

    def forward(self, image):
        x = self.stem(image)
        wide = self.expand(x)
        return self.head(x + self.project(wide * self.excite(wide)))


class UNet(nn.Module):
    """One level goes up by a transposed convolution, and the other by interpolation."""

    inputs: ClassVar = {"image": (1, 1, 16, 16)}
    outputs = ("mask",)

    def __init__(self):
        super().__init__()
        sizes = [(1, 4), (4, 8), (8, 8), (16, 4), (8, 4)]
        self.blocks = nn.ModuleList(block(*size, 3, activation=nn.ReLU) for size in sizes)
        self.up = nn.ConvTranspose2d(8, 8, 2, 2)
        self.head = nn.Conv2d(4, 2, 1)

    def forward(self, image):
        fine = self.blocks[0](image)
        coarse = self.blocks[1](functional.max_pool2d(fine, 2))
        x = self.up(self.blocks[2](functional.max_pool2d(coarse, 2)))
        x = self.blocks[3](torch.cat([x, coarse], 1))
        x = functional.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True)
        return self.head(self.blocks[4](torch.cat([x, fine], 1))).sigmoid()


class Denoiser(nn.Module):
    """Two GRUs that write their states into slices of one tensor, as streaming speech enhancers do."""

    inputs: ClassVar = {"spectrum": (1, 3, 17), "state": (2, 1, 12)}
    outputs = ("clean", "next_state")

    def __init__(self):
        super().__init__()
        self.encode = nn.Sequential(nn.Conv1d(17, 12, 1), nn.PReLU(12))
        self.grus = nn.ModuleList(nn.GRU(12, 12, batch_first=True) for _ in range(2))
        self.decode = nn.Linear(12, 17)

    def forward(self, spectrum, state):
        x, following = self.encode(spectrum.transpose(1, 2)).transpose(1, 2), state.clone()
        for i, gru in enumerate(self.grus):
            x, following[i : i + 1] = gru(x, state[i : i + 1])
        return spectrum * self.decode(x).sigmoid(), following


class Transformer(nn.Module):
    inputs: ClassVar = {"features": (1, 6, 8)}
    outputs = ("scores",)

    def __init__(self):
        super().__init__()
        self.embed, self.positions = nn.Linear(8, 16), nn.Parameter(torch.randn(1, 6, 16))
        self.layer = nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", batch_first=True)
        self.head = nn.Linear(16, 5)

    def forward(self, features):
        mask = nn.Transformer.generate_square_subsequent_mask(6)
        return self.head(self.layer(self.embed(features) + self.positions, mask).mean(1))


if __name__ == "__main__":
    for kind in (MobileNet, UNet, Denoiser, Transformer):
        for exporter in ("torchscript", "dynamo"):
            torch.manual_seed(0)
            path = Path(__file__).parent / "models" / f"{kind.__name__.lower()}_{exporter}.onnx"
            arguments = tuple(map(torch.randn, kind.inputs.values()))
            names = {"input_names": list(kind.inputs), "output_names": list(kind.outputs)}
            torch.onnx.export(kind().eval(), arguments, path, dynamo=exporter == "dynamo", external_data=False, **names)
            save_stripped(path)
