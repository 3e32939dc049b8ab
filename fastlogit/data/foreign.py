"""Other libraries' arrays as NumPy arrays, which share their memory if the library allows it."""

import sys
from typing import Any

import numpy as np

from ..core.halves import BFLOAT16, is_bfloat16, widened

_NUMPY_TYPES = (np.ndarray, np.generic)
_TABLE_LIBRARIES = ("pandas", "polars", "pyarrow")
# DLPack's device types, from dlpack.h.
_HOST_DEVICES = (1, 3, 11)  # the CPU, and its memory as CUDA and ROCm pin it
_GPU_NAMES = {2: "CUDA", 4: "OpenCL", 7: "Vulkan", 8: "Metal", 10: "ROCm", 13: "CUDA", 14: "oneAPI"}


def is_dask(X: Any) -> bool:
    """An xarray object has `__dask_graph__` even if NumPy holds its values, so Dask is asked too."""
    return "dask" in sys.modules and hasattr(X, "__dask_graph__") and sys.modules["dask"].is_dask_collection(X)


def _is_foreign(X: Any) -> bool:
    """Return whether X is only an array. NumPy's subclasses, tables and Dask collections have rules of their own."""
    if isinstance(X, _NUMPY_TYPES) or not (hasattr(X, "__array__") or hasattr(X, "__dlpack__")):
        return False
    is_table = type(X).__module__.partition(".")[0] in _TABLE_LIBRARIES or hasattr(X, "columns")
    return not (is_table or is_dask(X))


def _require_host_memory(X: Any, name: str) -> None:
    if not hasattr(X, "__dlpack_device__") or isinstance(X, getattr(sys.modules.get("jax"), "Array", ())):
        return  # JAX's `__array__` fetches the values from any device
    device = int(X.__dlpack_device__()[0])
    if device not in _HOST_DEVICES:
        place = f"a GPU ({_GPU_NAMES[device]})" if device in _GPU_NAMES else f"a device of DLPack type {device}"
        raise ValueError(
            f"{name} is on {place}, and fastlogit reads only the CPU's memory. Copy it there first: "
            "tensor.cpu() in PyTorch, array.get() in CuPy."
        )


def _from_torch(tensor: Any) -> np.ndarray:
    """PyTorch exports neither bfloat16 nor a tensor that records gradients through `__array__`."""
    torch = sys.modules["torch"]
    if tensor.dtype == torch.bfloat16:
        return tensor.detach().resolve_neg().view(torch.int16).numpy().view(BFLOAT16)
    return tensor.numpy(force=True)


def _from_dlpack(X: Any, name: str) -> np.ndarray:
    try:
        return np.from_dlpack(X)
    except (BufferError, RuntimeError) as error:
        raise ValueError(
            f"NumPy cannot read {name} through DLPack: {error} If it is bfloat16, pass it as a PyTorch tensor, "
            "a JAX array or an ml_dtypes array."
        ) from error


def unwrapped(X: Any, name: str = "X") -> Any:
    """Return an object with `__array__` or `__dlpack__` as a NumPy array, and anything else as it is.

    A matrix may come back with the dtype `BFLOAT16`, which only `validation.as_matrix` reads.
    """
    if not _is_foreign(X):
        return X
    _require_host_memory(X, name)
    if isinstance(X, getattr(sys.modules.get("torch"), "Tensor", ())):
        values = _from_torch(X)
    else:
        values = np.asarray(X) if hasattr(X, "__array__") else _from_dlpack(X, name)
    return values if values.ndim == 2 or values.dtype != BFLOAT16 else widened(values)


def readable(values: Any, name: str) -> Any:
    """Do as `unwrapped`, and turn bfloat16 into float32. It suits labels, weights and offsets, which are small."""
    values = unwrapped(values, name)
    return widened(values) if isinstance(values, np.ndarray) and is_bfloat16(values.dtype) else values
