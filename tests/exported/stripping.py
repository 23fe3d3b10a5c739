"""Exporters record stack traces, with the paths of the machine that they ran on."""

import onnx


def save_stripped(path):
    model = onnx.load(path)
    strip(model)
    onnx.save(model, path)


def strip(message):
    for field, value in message.ListFields():
        if field.name in ("doc_string", "metadata_props"):
            message.ClearField(field.name)
        elif field.message_type:
            for item in value if field.is_repeated else [value]:
                strip(item)
