import numpy as np
import pytest


@pytest.fixture(scope="session")
def fashion(models):
    """The example model, its calibration file, and its labelled samples."""
    samples = np.load(models / "fashion_samples.npz")
    return models / "fashion.onnx", models / "fashion_calibration.npz", samples["x"], samples["y"]
