"""Learning to prompt (Wang et al., CVPR 2022)."""

from dataclasses import dataclass
from typing import Any, ClassVar

import keras
import numpy as np
from keras import ops

from kcl.encoders.tokens import split_at_tokens
from kcl.errors import InputError
from kcl.methods.base import Method
from kcl.nn.losses import Tensor, Terms, cross_entropy, masked, unit_rows
from kcl.options.fields import option
from kcl.options.methods import Defaults, MethodOptions
from kcl.pipelines.streams.batch import Batch
from kcl.pipelines.streams.task_stream import TaskStream

_TRAINING = {"optimizer": "adam", "learning_rate": 0.002, "clip_norm": 1.0}


@dataclass(frozen=True)
class L2pOptions(MethodOptions):
    defaults: ClassVar[Defaults] = {
        "online": _TRAINING,
        "offline": _TRAINING
        | {"epochs": 5, "batch_size": 16, "weight_decay": 0.0, "decay_epochs": ()},
        "update": _TRAINING,
        "fine_tuning": _TRAINING,
    }
    freezes_pretrained: ClassVar[bool] = True
    runs_on_replicas: ClassVar[bool] = False

    pool_size: int = option(10, "M: prompts in the pool.", at_least=1, at_most=1000, fixed=True)
    prompt_length: int = option(5, "Tokens in a prompt.", at_least=1, at_most=100, fixed=True)
    chosen_prompts: int = option(
        5, "N: prompts that an image gets. With 0, only the head trains.", at_least=0, fixed=True
    )
    head_input: str = option(
        "class_token",
        "The head reads the output at the class token, or the mean of those at the prompts.",
        choices=("class_token", "prompts"),
        fixed=True,
    )
    key_weight: float = option(
        0.5, "lambda: weight of the chosen keys' distance to the query.", at_least=0, fixed=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.chosen_prompts > self.pool_size:
            raise InputError("chosen_prompts is larger than pool_size. Lower it.")


@keras.saving.register_keras_serializable("kcl")
class PromptPool(keras.Layer):
    """Gives each query the prompts whose keys are nearest, and draws those keys to it."""

    def __init__(self, size: int, length: int, chosen: int, key_weight: float, **more: Any) -> None:
        super().__init__(**more)
        self.size = size
        self.length = length
        self.chosen = chosen
        self.key_weight = key_weight

    def build(self, query_shape: tuple[int, ...]) -> None:
        width = query_shape[-1]
        self.keys = self.add_weight((self.size, width), "random_uniform")
        self.prompts = self.add_weight((self.size, self.length, width), "zeros")

    def call(self, queries: Tensor) -> Tensor:
        cosines = unit_rows(ops.stop_gradient(queries)) @ ops.transpose(unit_rows(self.keys))
        _, nearest = ops.top_k(ops.stop_gradient(cosines), self.chosen)
        choices = ops.one_hot(nearest, self.size, dtype=self.compute_dtype)
        distances = ops.einsum("ncm,nm->n", choices, 1 - cosines)
        self.add_loss(self.key_weight * ops.mean(distances))
        prompts = ops.einsum("ncm,mld->ncld", choices, self.prompts)
        return ops.reshape(prompts, (-1, self.chosen * self.length, prompts.shape[-1]))


class L2p(Method):
    """A frozen transformer reads an image's tokens after some prompts that the image chooses."""

    options_class = L2pOptions
    takes_stored_features = True

    @classmethod
    def wrap_backbone(cls, backbone: keras.Model, options: L2pOptions) -> keras.Model:
        if not options.chosen_prompts:
            return backbone
        embedding, blocks = split_at_tokens(backbone)
        pool = PromptPool(
            size=options.pool_size,
            length=options.prompt_length,
            chosen=options.chosen_prompts,
            key_weight=options.key_weight,
        )
        pixels = keras.Input(backbone.input_shape[1:])
        tokens = embedding(pixels)
        query = blocks(tokens)[:, 0]
        prompts = pool(query)
        # Random tokens would take the attention, and ruin a frozen transformer's features.
        grey = ops.full((1, *backbone.input_shape[1:]), 127.5)
        patches = ops.convert_to_numpy(ops.cast(embedding(grey), "float32"))[0, 1:]
        pool.prompts.assign(np.resize(patches, pool.prompts.shape))
        outputs = blocks(ops.concatenate([prompts, tokens], axis=1))
        length = prompts.shape[1]
        of_prompts = ops.mean(outputs[:, :length], axis=1)
        features = of_prompts if options.head_input == "prompts" else outputs[:, length]
        return keras.Model(pixels, ops.cast(features, "float32"))

    def build_parts(self) -> None:
        for layer in self.backbone.layers:
            layer.trainable = isinstance(layer, PromptPool)
        super().build_parts()
        self.task_classes = self.add_task_weight("task_classes", (self.capacity,))

    def begin_task(self, stream: TaskStream) -> None:
        if len(stream.classes) < 2:
            raise InputError(
                "l2p learns by telling a task's classes apart, so one class would teach it "
                "nothing. Give it two or more at a time."
            )
        super().begin_task(stream)
        self.task_classes.assign(self.class_mask(stream.classes))

    def loss_terms(self, batch: Batch) -> Terms:
        logits = masked(self.logits(batch), self.task_classes > 0)
        return {"cross_entropy": cross_entropy(logits, batch.labels)}
