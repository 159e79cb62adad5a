"""A graph under construction."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

_OPSETS = {"": 17, "ai.onnx.ml": 4}
_IR_VERSION = 9
_MACHINE_LEARNING = {"LabelEncoder", "TreeEnsembleRegressor"}


class Graph:
    """Values go by name. Its own start with a control character, so that they cannot clash with a column's."""

    def __init__(self) -> None:
        self._inputs: list[onnx.ValueInfoProto] = []
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def input(self, name: str, dtype: type, length: int | None = None) -> None:
        self._inputs.append(_tensor(name, dtype, length))

    def node(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """An input is a value's name, or else a constant."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        tensors = {k: numpy_helper.from_array(v) for k, v in attributes.items() if isinstance(v, np.ndarray)}
        output, domain = f"\x1f{kind}_{len(self._nodes)}", "ai.onnx.ml" * (kind in _MACHINE_LEARNING)
        self._nodes.append(helper.make_node(kind, names, [output], domain=domain, **attributes | tensors))
        return output

    def look_up(self, value: str, table: Mapping[Any, int], otherwise: int = -1) -> str:
        """The table's integer for each text, float or integer. It must not be empty."""
        keys = np.array(list(table), object if isinstance(next(iter(table)), str) else None)
        values, default = np.array(list(table.values()), np.int64), np.array([otherwise], np.int64)
        return self.node("LabelEncoder", value, keys_tensor=keys, values_tensor=values, default_tensor=default)

    def as_column(self, value: str) -> str:
        return self.node("Unsqueeze", value, np.array([1], np.int64))

    def finite_or(self, value: str, otherwise: Any) -> str:
        return self.node("Where", self.node("Less", self.node("Abs", value), np.inf), value, otherwise)

    def serialise(self, result: str, name: str, description: str) -> bytes:
        nodes = [*self._nodes, helper.make_node("Identity", [result], [name])]
        graph = helper.make_graph(nodes, "aggspark", self._inputs, [_tensor(name, float)], self._constants)
        opsets = [helper.make_opsetid(domain, version) for domain, version in _OPSETS.items()]
        settings: dict[str, Any] = {"ir_version": _IR_VERSION, "producer_name": "aggspark", "doc_string": description}
        return helper.make_model(graph, opset_imports=opsets, **settings).SerializeToString()

    def _constant(self, value: Any) -> str:
        self._constants.append(numpy_helper.from_array(np.asarray(value), f"\x1fconstant_{len(self._constants)}"))
        return self._constants[-1].name


def _tensor(name: str, dtype: type, length: int | None = None) -> onnx.ValueInfoProto:
    kind = {float: onnx.TensorProto.DOUBLE, int: onnx.TensorProto.INT64, str: onnx.TensorProto.STRING}[dtype]
    return helper.make_tensor_value_info(name, kind, ["rows"] if length is None else ["rows", length])
