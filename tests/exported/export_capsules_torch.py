"""Writes capsules/*_torchscript.onnx and capsules/*_dynamo.onnx: dynamic routing as different people write it."""

from pathlib import Path

import torch
from stripping import save_stripped
from torch import nn

N, M, K, D = 6, 3, 4, 5


class MatMul(nn.Module):
    """Column vectors, outputs on axis 2, and the norm with no epsilon."""

    def __init__(self):
        super().__init__()
        self.weights = nn.Parameter(torch.randn(1, N, M, D, K))

    def forward(self, x):
        votes = self.weights @ torch.stack([x] * M, dim=2).unsqueeze(4)
        logits = torch.zeros(1, N, M, 1, 1)
        for iteration in range(3):
            s = (logits.softmax(dim=2) * votes).sum(dim=1, keepdim=True)
            square = (s**2).sum(3, keepdim=True)
            v = square * s / ((1 + square) * square.sqrt())
            if iteration < 2:
                logits = logits + votes.transpose(3, 4) @ torch.cat([v] * N, dim=1)
        return v.squeeze(1)


class Einsum(nn.Module):
    """Outputs first, four iterations, and the epsilon added to the norm."""

    def __init__(self):
        super().__init__()
        self.weights = nn.Parameter(torch.randn(M, N, D, K))

    def forward(self, x):
        votes = torch.einsum("jidk,bik->bjid", self.weights, x)
        logits = torch.zeros(1, M, N)
        for _ in range(4):
            s = torch.einsum("bji,bjid->bjd", logits.softmax(1), votes)
            norm = torch.norm(s, dim=-1, keepdim=True)
            v = norm**2 / (1 + norm**2) / (norm + 1e-3) * s
            logits = logits + torch.einsum("bjid,bjd->bji", votes, v)
        return v


class Looped(nn.Module):
    """Scripted, so that TorchScript's exporter writes a Loop. The last forward pass follows it."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(K, M * D)

    def forward(self, x):
        votes = self.layer(x).reshape(6, 3, 5)
        logits = torch.zeros(6, 3, 1)
        for _ in range(x.size(1) // 3):  # Twice. TorchScript would unroll a loop whose count it knows.
            logits = logits + (votes * self.vote(logits, votes)).sum(-1, keepdim=True)
        return self.vote(logits, votes)

    def vote(self, logits, votes):
        s = (torch.softmax(logits, 1) * votes).sum(0)
        square = (s * s).sum(-1, keepdim=True)
        return s * (square / (1 + square)) * torch.rsqrt(square + 1e-7)


if __name__ == "__main__":
    for kind in (MatMul, Einsum, Looped):
        for exporter in ("torchscript", "dynamo"):
            torch.manual_seed(0)
            path = Path(__file__).parent / "capsules" / f"{kind.__name__.lower()}_{exporter}.onnx"
            model = torch.jit.script(kind()) if (kind, exporter) == (Looped, "torchscript") else kind()
            options = {"dynamo": exporter == "dynamo", "external_data": False, "input_names": ["x"]}
            torch.onnx.export(model.eval(), (torch.randn(1, N, K),), path, **options)
            save_stripped(path)
