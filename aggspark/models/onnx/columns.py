"""The inputs of an ONNX file: their types, their values for some rows, and the nodes that encode them."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from aggspark.features import local_rows
from aggspark.features.encoding import JOINER, MISSING, CategoricalTerm, Encoding, NumericTerm

if TYPE_CHECKING:
    from aggspark.models.onnx.graph import Graph

SLOTS = "hashed_slots"

_NULL_TEXTS = ("", "None", "nan", "<NA>")
"""A tensor of text has no null. These are what onnxruntime makes of pandas's, unless they are categories."""
_NUMBER_TYPES = ("boolean", "tinyint", "smallint", "int", "bigint", "float", "double", "decimal")


class Columns:
    """Numbers come as doubles with NaN for a null, and so do categories that are numbers. The others are text."""

    def __init__(self, encoding: Encoding) -> None:
        self.encoding = encoding
        self.numbers = {term.column.lower(): term for term in encoding.numeric}
        if term := encoding.exposure_term:
            self.numbers.setdefault(term.column.lower(), term)
        self.texts: dict[str, tuple[str, str]] = {}
        seen: dict[tuple[str, str], set[str]] = {}
        for listed in () if encoding.hash_size else encoding.categorical:
            for place, column in enumerate(zip(listed.columns, listed.dtypes, strict=True)):
                seen.setdefault(column, set()).update(parts[place] for parts in _parts(listed))
        for (name, dtype), texts in seen.items():
            if name.lower() in self.numbers or name.lower() in self.texts:
                continue
            if dtype.startswith(_NUMBER_TYPES) and all(map(_is_a_double, texts - {MISSING})):
                self.numbers[name.lower()] = NumericTerm(column=name, dtype=dtype)
            else:
                self.texts[name.lower()] = name, dtype

    def names(self) -> list[str]:
        names = [*(term.column for term in self.numbers.values()), *(name for name, _ in self.texts.values())]
        return [*names, SLOTS] if self.encoding.hash_size else names

    def feed(self, rows: local_rows.LocalRows) -> dict[str, NDArray[Any]]:
        local_rows.require_local(rows)
        feed = {term.column: local_rows.numbers(rows, term) for term in self.numbers.values()}
        for name, dtype in self.texts.values():
            which, texts = local_rows.column_texts(rows, name, dtype, self.encoding.is_canonical)
            feed[name] = np.array(texts, object)[which]
        if self.encoding.hash_size:
            feed[SLOTS] = local_rows.slots(rows, self.encoding).astype(np.int64)
        return feed

    def encode(self, graph: "Graph") -> tuple[list[str], list[str]]:
        """Declares the inputs. Returns each numeric term as rows × values, and each categorical term's slots."""
        encoding = self.encoding
        for term in self.numbers.values():
            graph.input(term.column, float, term.length)
        for name, _ in self.texts.values():
            graph.input(name, str)
        numbers = [term.column if term.length else graph.as_column(term.column) for term in encoding.numeric]
        if encoding.hash_size:
            graph.input(SLOTS, int, len(encoding.categorical))
            return numbers, [graph.node("Gather", SLOTS, np.int64(i), axis=1) for i in range(len(encoding.categorical))]
        ranges = encoding.level_ranges()
        return numbers, [self._slot(graph, *each) for each in zip(encoding.categorical, ranges, strict=True)]

    def _slot(self, graph: "Graph", term: CategoricalTerm, levels: range) -> str:
        """A cross is numbered one column at a time, so that no key can overflow."""
        parts = _parts(term)
        found, so_far = self._code(graph, term.columns[0], [each[0] for each in parts])
        for place, name in enumerate(term.columns[1:], 1):
            code, codes = self._code(graph, name, [each[place] for each in parts])
            radix = len(parts) + 1  # An unseen value's code, -1, then makes a key that no listed pair has.
            so_far, keys = pd.factorize(so_far * radix + codes)
            key = graph.node("Add", graph.node("Mul", found, np.int64(radix)), code)
            found = graph.look_up(key, {int(each): number for number, each in enumerate(keys)})
        slots = (levels[place] for place in term.places.values())
        return graph.look_up(found, dict(zip(so_far.tolist(), slots, strict=True)))

    def _code(self, graph: "Graph", name: str, texts: list[str]) -> tuple[str, NDArray[np.int64]]:
        """The node that numbers a column's values, and the number of each of these texts."""
        table = {text: code for code, text in enumerate(dict.fromkeys(texts))}
        codes = np.array([table[text] for text in texts], np.int64)
        if term := self.numbers.get(name.lower()):
            spelt = [{"true": "1", "false": "0", MISSING: None}.get(text, text) for text in table]
            keys = local_rows.numbers(pd.DataFrame({term.column: pd.Series(spelt, dtype=object)}), term)
            keys = keys.astype(np.float32).astype(float) if term.dtype == "float" else keys
            return graph.look_up(term.column, dict(zip(keys.tolist(), table.values(), strict=True))), codes
        nulls = dict.fromkeys(_NULL_TEXTS, table[MISSING]) if MISSING in table else {}
        return graph.look_up(self.texts[name.lower()][0], nulls | table), codes


def _parts(term: CategoricalTerm) -> list[list[str]]:
    return [text.split(JOINER, len(term.columns) - 1) for text in term.places]


def _is_a_double(text: str) -> bool:
    """False for a long id, which a double would confuse with its neighbours."""
    return text in ("true", "false") or (text.lstrip("-")[:1].isdigit() and len(text.split(".")[0]) <= 15)
