"""Writes capsules/*_tf2onnx.onnx: dynamic routing in Keras. Needs tensorflow and tf2onnx."""

from pathlib import Path

import keras
import tensorflow as tf
from export_keras import export

N, M, K, D = 6, 3, 4, 5


class Tiled(keras.layers.Layer):
    """Outputs first, with row vectors and an epsilon under the root."""

    def build(self, shape):
        self.matrices = self.add_weight(shape=(M, N, D, K), initializer=keras.initializers.RandomNormal(stddev=1))

    def votes(self, x):
        return tf.squeeze(tf.matmul(self.matrices, tf.tile(x[:, None, :, :, None], [1, M, 1, 1, 1])), -1)

    def call(self, x):
        votes, logits = self.votes(x), tf.zeros((1, M, 1, N))
        for _ in range(3):
            s = tf.matmul(tf.nn.softmax(logits, axis=1), votes)
            square = tf.reduce_sum(tf.square(s), -1, keepdims=True)
            v = square / (1 + square) / tf.sqrt(square + keras.config.epsilon()) * s
            logits += tf.matmul(v, votes, transpose_b=True)
        return tf.squeeze(v, 2)


class While(Tiled):
    """Every iteration in a loop, with a softmax written out and an epsilon in the square."""

    def call(self, x):
        votes = self.votes(x)

        def iterate(count, logits, v):
            powers = tf.exp(logits)
            s = tf.reduce_sum(powers / tf.reduce_sum(powers, 1, keepdims=True) * votes, 2, keepdims=True)
            square = tf.reduce_sum(s * s, -1, keepdims=True) + 1e-4
            v = tf.sqrt(square) / (1 + square) * s
            return count + 1, logits + tf.reduce_sum(votes * v, -1, keepdims=True), v

        first = (0, tf.zeros((1, M, N, 1)), tf.zeros((1, M, 1, D)))
        return tf.while_loop(lambda count, *_: count < 3, iterate, first, maximum_iterations=3)[2]


if __name__ == "__main__":
    for kind in (Tiled, While):
        keras.utils.set_random_seed(0)
        x = keras.Input((N, K), batch_size=1, name="x")
        export(keras.Model(x, kind()(x)), Path(__file__).parent / "capsules" / f"{kind.__name__.lower()}_tf2onnx.onnx")
