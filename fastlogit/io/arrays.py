"""Arrays as members of a zip file: raw little-endian values, without the elements or the bytes that say nothing."""

import math
import zipfile
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

MAX_MODEL_BYTES = 1 << 34
KINDS = "biufUSMm"  # plain data; never objects, whose bytes are pointers
_STEP = 1 << 20  # elements at a time, which bounds the temporary arrays; a multiple of 8
_MIN_MASKED = 256


def _spans(size: int) -> Iterator[slice]:
    return (slice(start, start + _STEP) for start in range(0, size, _STEP))


def _bits(flat: np.ndarray) -> np.ndarray:
    """View numbers as unsigned integers, so that comparing them tells -0.0 from 0.0 and matches NaN."""
    return flat.view(f"<u{flat.itemsize}")


def _columns_of_bytes(flat: np.ndarray) -> np.ndarray:
    return flat.view(np.uint8).reshape(len(flat), flat.itemsize)


class Arrays:
    """The arrays of one model file, and the limit on their size."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive, self._count, self._bytes = archive, 0, 0

    def _charge(self, n_bytes: int) -> None:
        self._bytes += n_bytes
        if self._bytes > MAX_MODEL_BYTES:
            raise ValueError(f"the model's arrays are larger than the limit of {MAX_MODEL_BYTES:,} bytes")

    def create(self, name: str, compression: int = zipfile.ZIP_STORED) -> IO[bytes]:
        info = zipfile.ZipInfo(name)  # with a fixed date, so that equal models give equal files
        info.compress_type = compression
        return self._archive.open(info, "w", force_zip64=True)

    def write(self, array: np.ndarray) -> dict[str, Any]:
        """Store an array; return its description."""
        self._charge(array.nbytes)
        self._count += 1
        name, dtype = f"arrays/{self._count}", array.dtype.newbyteorder("<")
        order: Any = "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"
        node = {"name": name, "dtype": dtype.str, "shape": list(array.shape), "order": order}
        flat = np.asarray(array).astype(dtype, copy=False).ravel(order)
        if flat.size >= _MIN_MASKED and dtype.kind in "iuf" and dtype.itemsize <= 8:
            bits = _bits(flat)
            sample = bits[np.random.default_rng(0).integers(len(bits), size=1000)]
            values, counts = np.unique(sample, return_counts=True)
            if counts.max() > len(sample) // 4:
                return node | {"fill": self._write_masked(name, bits, int(values[counts.argmax()]))}
            # Small indices have high bytes of zero, and quantised numbers low ones. Few float64 arrays do.
            if dtype != np.float64:
                used = np.flatnonzero(np.bitwise_or.reduce(bits, keepdims=True).astype(bits.dtype).view(np.uint8))
                if len(used) < dtype.itemsize:
                    node["bytes"] = used.tolist()
                    flat = _columns_of_bytes(flat).take(used, axis=1).ravel()
        with self.create(name) as member:
            member.write(flat.view(np.uint8).data)
        return node

    def _write_masked(self, name: str, bits: np.ndarray, fill: int) -> int:
        masks = []
        with self.create(name) as member:
            for span in _spans(len(bits)):
                stored = bits[span] != fill
                masks.append(np.packbits(stored))
                member.write(bits[span][np.flatnonzero(stored)].data)
        with self.create(f"{name}.mask", zipfile.ZIP_DEFLATED) as member:
            member.writelines(mask.data for mask in masks)
        return fill

    def read(self, node: dict[str, Any]) -> np.ndarray:
        """Return the array that `write` described. Reading a member to its end tests its checksum."""
        name, dtype, shape = node["name"], np.dtype(node["dtype"]), node["shape"]
        if dtype.kind not in KINDS or not dtype.itemsize or not all(type(n) is int and n >= 0 for n in shape):
            raise ValueError(f"{name} has an invalid type or shape")
        size = math.prod(shape)
        self._charge(size * dtype.itemsize)
        width = len(node["bytes"]) if "bytes" in node else dtype.itemsize
        last, n_bytes = (f"{name}.mask", (size + 7) // 8) if "fill" in node else (name, size * width)
        if self._archive.getinfo(last).file_size != n_bytes:
            raise ValueError(f"{last} has the wrong size")
        flat = np.zeros(size, dtype)
        with self._archive.open(name) as member, self._archive.open(last) as mask:
            for span in _spans(size):
                part: Any = flat[span]
                places: Any = ...
                count = len(part)
                if "fill" in node:
                    stored = np.unpackbits(np.frombuffer(mask.read((count + 7) // 8), np.uint8), count=count)
                    places = np.flatnonzero(stored.view(bool))
                    count = len(places)
                    if node["fill"]:
                        _bits(part)[:] = node["fill"]
                content = member.read(count * width)
                if "bytes" in node:
                    _columns_of_bytes(part)[:, node["bytes"]] = np.frombuffer(content, np.uint8).reshape(count, width)
                else:
                    part[places] = np.frombuffer(content, dtype, count)
            if member.read(1):
                raise ValueError(f"{name} has the wrong size")
        return flat.astype(dtype.newbyteorder("="), copy=False).reshape(shape, order=node["order"])
