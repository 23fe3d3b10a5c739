import numpy as np
import pytest
from onnx import helper

from support.nets import Net


@pytest.fixture
def hostile_name():
    return (
        'a"\'*/ </script><script>document.title=\'broken\'</script>??/\n#error """ größe ${X} {{7*7}} [red]\x1b[2J %s\\'
    )


@pytest.fixture
def hostile_model(hostile_name):
    net = Net()
    x = net.input([1, 2], np.float32, hostile_name)
    net.nodes.append(helper.make_node("Relu", [x], [f"{hostile_name}!"], hostile_name))
    return net.model(f"{hostile_name}!")
