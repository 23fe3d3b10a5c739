"""Trains the example capsule network on Fashion-MNIST, and writes its ONNX file. See README.md here."""

import torch
from torch import nn
from train_fashion import convolution, export, start, top_1, train

EPOCHS = 3
GROUPS = 4
PRIMARY_CAPSULES = 72
CAPSULE_SIZE = 8
CLASSES = 10
ITERATIONS = 3
LOGIT_SCALE = 10
"""A capsule's length is below 1, which is too narrow a range for the softmax."""


def squash(s: torch.Tensor) -> torch.Tensor:
    square = s.square().sum(-1, keepdim=True)
    return s * square / ((1 + square) * torch.sqrt(square + 1e-8))


class Shuffle(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.unflatten(1, (GROUPS, -1)).transpose(1, 2).flatten(1, 2)


class Capsules(nn.Module):
    """From a feature map, by dynamic routing, to a logit for each class."""

    def __init__(self) -> None:
        super().__init__()
        self.matrices = nn.Parameter(0.1 * torch.randn(PRIMARY_CAPSULES, CLASSES, CAPSULE_SIZE, CAPSULE_SIZE))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        primary = squash(x.permute(0, 2, 3, 1).reshape(-1, PRIMARY_CAPSULES, CAPSULE_SIZE))
        votes = torch.einsum("ijdk,bik->bijd", self.matrices, primary)
        logits = torch.zeros_like(votes[..., :1])
        for _ in range(ITERATIONS):
            outputs = squash((logits.softmax(2) * votes).sum(1, keepdim=True))
            logits = logits + (votes * outputs).sum(-1, keepdim=True).detach()
        return LOGIT_SCALE * outputs[:, 0].norm(dim=-1)


def network() -> nn.Sequential:
    return nn.Sequential(
        *(convolution(1, 16, 5, stride=2), nn.ReLU(), nn.MaxPool2d(2)),
        *(convolution(16, 48, 3, groups=GROUPS), nn.ReLU()),
        Shuffle(),
        nn.Conv2d(48, 64, 3, stride=2, groups=GROUPS),
        Capsules(),
    )


def main() -> None:
    folder, training, (test_images, test_labels) = start(__doc__)
    model, path = network(), folder / "fashion_capsules.onnx"
    train(model, *map(torch.from_numpy, training), EPOCHS)
    export(model, path)
    print(f"{path.name}: top-1 {top_1(path, test_images[:, None], test_labels):.2%}")


if __name__ == "__main__":
    main()
