"""Writes models/*_tf2onnx.onnx, with random weights. Needs tensorflow and tf2onnx."""

from pathlib import Path

import keras
import tensorflow as tf
import tf2onnx
from keras import layers
from stripping import save_stripped


def conv(x, channels, kernel=3, activation="relu", **options):
    x = layers.Conv2D(channels, kernel, padding="same", kernel_initializer="he_normal", **options)(x)
    return layers.Activation(activation)(layers.BatchNormalization(beta_initializer="random_normal")(x))


def mobilenet():
    image = keras.Input((16, 16, 3), name="image")
    x = conv(image, 8, strides=2, activation="hard_swish")
    wide = layers.DepthwiseConv2D(5, padding="same", activation="relu6")(conv(x, 24, 1))
    gate = layers.Conv2D(8, 1, activation="relu")(layers.GlobalAveragePooling2D(keepdims=True)(wide))
    wide *= layers.Conv2D(24, 1, activation="hard_sigmoid")(gate)
    x = layers.GlobalAveragePooling2D()(conv(x + conv(wide, 8, 1, "linear"), 16, 1))
    return keras.Model(image, layers.Dense(10)(x))


def unet():
    image = keras.Input((16, 16, 1), name="image")
    fine = conv(image, 4)
    coarse = conv(layers.MaxPool2D()(fine), 8)
    x = layers.Conv2DTranspose(8, 3, 2, "same")(conv(layers.MaxPool2D()(coarse), 8))
    x = layers.UpSampling2D()(conv(layers.concatenate([x, coarse]), 4))
    return keras.Model(image, layers.Conv2D(2, 1, activation="sigmoid")(conv(layers.concatenate([x, fine]), 4)))


def denoiser():
    spectrum, state = keras.Input((3, 17), name="spectrum"), keras.Input((2, 12), name="state")
    x = layers.PReLU(keras.initializers.Constant(0.25), shared_axes=[1])(layers.Conv1D(12, 1)(spectrum))
    following = state
    for i in range(2):
        x, last = layers.GRU(12, return_sequences=True, return_state=True)(x, initial_state=state[:, i])
        following = keras.ops.scatter_update(following, [[0, i]], last)
    return keras.Model([spectrum, state], [spectrum * layers.Dense(17, "sigmoid")(x), following])


def transformer():
    features = keras.Input((6, 8), name="features")
    x = layers.Dense(16)(features)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 8)(x, x, use_causal_mask=True))
    x = layers.LayerNormalization()(x + layers.Dense(16)(layers.Dense(32, "swish")(x)))
    return keras.Model(features, layers.Dense(5)(layers.GlobalAveragePooling1D()(x)))


def tagger():
    features = keras.Input((6, 8), name="features")
    x = layers.Bidirectional(layers.LSTM(8, return_sequences=True))(features)
    return keras.Model(features, layers.Dense(5)(layers.SimpleRNN(8)(x)))


def export(model, path):
    signature = [tf.TensorSpec((1, *x.shape[1:]), name=x.name) for x in model.inputs]
    function = tf.function(lambda *inputs: model(list(inputs) if len(inputs) > 1 else inputs[0]))
    tf2onnx.convert.from_function(function, signature, output_path=str(path))
    save_stripped(path)


if __name__ == "__main__":
    for build in (mobilenet, unet, denoiser, transformer, tagger):
        keras.utils.set_random_seed(0)
        export(build(), Path(__file__).parent / "models" / f"{build.__name__}_tf2onnx.onnx")
