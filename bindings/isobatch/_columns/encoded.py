"""Python objects as JSON texts: the form that they have on disk, where pickle is not welcome."""

import base64
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from isobatch._native import Column, InvalidTableError, Offsets

_ARRAY_KINDS = "biufcSUmM"
DECODING_ERRORS = (ValueError, TypeError, KeyError, OverflowError, RecursionError, SyntaxError)


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode("ascii")


def _bytes(text: str) -> bytes:
    return base64.b64decode(text, validate=True)


def to_json_value(value: Any) -> Any:
    """A JSON object stands for what JSON lacks, and its one key says which type that is."""
    kind = type(value)
    if value is None or kind in (bool, int):
        return value
    if kind is str:
        try:
            value.encode()
        except UnicodeEncodeError:
            return {"str": _base64(value.encode(errors="surrogatepass"))}
        return value
    if kind is float:
        return value if math.isfinite(value) else {"float": str(value)}
    if kind is list:
        return [to_json_value(item) for item in value]
    if kind is tuple:
        return {"tuple": to_json_value(list(value))}
    if kind is dict:
        return {"dict": [to_json_value(list(item)) for item in value.items()]}
    if kind is bytes:
        return {"bytes": _base64(value)}
    if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in _ARRAY_KINDS:
        array = np.asarray(value)
        parts = [array.dtype.str, list(array.shape), _base64(array.tobytes())]
        return {"array" if kind is np.ndarray else "scalar": parts}
    raise TypeError(f"a {kind.__name__}")


def _array(descr: str, shape: list[int], data: str) -> NDArray[Any]:
    if descr[1:2] not in tuple(_ARRAY_KINDS) or np.dtype(descr).kind not in _ARRAY_KINDS:
        raise ValueError(f"{descr!r} is not a plain dtype")
    return np.frombuffer(_bytes(data), descr).reshape(shape).copy()


_DECODERS: dict[str, Any] = {
    "str": lambda text: _bytes(text).decode(errors="surrogatepass"),
    "float": float,
    "tuple": lambda items: tuple(from_json_value(items)),
    "dict": lambda pairs: dict(from_json_value(pairs)),
    "bytes": _bytes,
    "array": lambda parts: _array(*parts),
    "scalar": lambda parts: _array(*parts)[()],
}


def from_json_value(value: Any) -> Any:
    """Raises one of `DECODING_ERRORS` for what `to_json_value` cannot have made."""
    if isinstance(value, list):
        return [from_json_value(item) for item in value]
    if not isinstance(value, dict):
        return value
    [(tag, content)] = value.items()
    return _DECODERS[tag](content)


_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


def encode(value: Any) -> bytes:
    return _ENCODER.encode(to_json_value(value)).encode()


def text_column(texts: Sequence[bytes]) -> Column:
    sizes = Offsets.from_sizes(np.fromiter(map(len, texts), np.int64, len(texts)))
    return Column.from_bytes(("uint8", (), ()), sizes, np.frombuffer(b"".join(texts), np.uint8))


@dataclass(frozen=True, slots=True)
class EncodedObjects:
    """An object for each graph, decoded when it is asked for."""

    texts: Column
    file: str

    def __len__(self) -> int:
        return len(self.texts.offsets)

    def __getitem__(self, graph: int) -> Any:
        text = self.texts.slice(graph, graph + 1).to_numpy().tobytes()
        try:
            return from_json_value(json.loads(text))
        except DECODING_ERRORS as error:
            raise InvalidTableError(f"{self.file}: a value is damaged: {error!r}") from None

    def __iter__(self) -> Iterator[Any]:
        return (self[graph] for graph in range(len(self)))

    def take(self, graphs: NDArray[np.int64]) -> "EncodedObjects":
        return EncodedObjects(self.texts.take(graphs), self.file)

    def slice(self, first: int, last: int) -> "EncodedObjects":
        return EncodedObjects(self.texts.slice(first, last), self.file)
