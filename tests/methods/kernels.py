"""Which of a step's operations a GPU cannot run. TensorFlow lists its kernels without one."""

import functools

import tensorflow as tf
from tensorflow.python.framework import kernels

_OF_THE_GRAPH = {"Placeholder", "PartitionedCall", "StatefulPartitionedCall", "NoOp"}


@functools.cache
def _register_those_of_xla():
    tf.function(tf.square, jit_compile=True)(1.0)


@functools.cache
def _kernels(operation, device):
    _register_those_of_xla()
    registered = kernels.get_registered_kernels_for_op(operation).kernel
    return [kernel for kernel in registered if kernel.device_type in (device, "DEFAULT")]


def _types(value):
    return {*value.list.type} or ({value.type} - {0})


def _has_a_kernel(node, device):
    return any(
        all(
            _types(node.attr[each.name]) <= _types(each.allowed_values)
            for each in kernel.constraint
        )
        for kernel in _kernels(node.op, device)
    )


def lacking(function, device):
    """Names each such operation of a traced function, with its types."""
    graph = function.graph.as_graph_def()
    nodes = [*graph.node, *(node for each in graph.library.function for node in each.node_def)]
    return {
        " ".join(
            [node.op, *sorted({tf.as_dtype(t).name for v in node.attr.values() for t in _types(v)})]
        )
        for node in nodes
        if node.op not in _OF_THE_GRAPH and not _has_a_kernel(node, device)
    }


def lacking_kernels(runner, device):
    loops = (step._loop(xla=False) for step in runner._loops.values())
    return set().union(*(lacking(loop, device) for loop in loops))
