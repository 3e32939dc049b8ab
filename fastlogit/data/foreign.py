"""Other libraries' arrays as NumPy arrays, which share their memory if the library allows it."""

import sys
from typing import Any

import numpy as np

from ..core.devices import COPY_TO_HOST, fetch
from ..core.halves import BFLOAT16, is_bfloat16, widened

_NUMPY_TYPES = (np.ndarray, np.generic)
_TABLE_LIBRARIES = ("pandas", "polars", "pyarrow")
# DLPack's device types, from dlpack.h.
_HOST_DEVICES = (1, 3, 11)  # the CPU, and its memory as CUDA and ROCm pin it
_GPU_NAMES = {2: "CUDA", 4: "OpenCL", 7: "Vulkan", 8: "Metal", 10: "ROCm", 13: "CUDA", 14: "oneAPI"}


def is_dask(X: Any) -> bool:
    """An xarray object has `__dask_graph__` even if NumPy holds its values, so Dask is asked too."""
    return "dask" in sys.modules and hasattr(X, "__dask_graph__") and sys.modules["dask"].is_dask_collection(X)


def is_foreign(X: Any) -> bool:
    """Return whether X is only an array. NumPy's subclasses, tables and Dask collections have rules of their own."""
    if isinstance(X, _NUMPY_TYPES) or not (hasattr(X, "__array__") or hasattr(X, "__dlpack__")):
        return False
    is_table = type(X).__module__.partition(".")[0] in _TABLE_LIBRARIES or hasattr(X, "columns")
    return not (is_table or is_dask(X))


def _is_from(library: str, class_name: str, X: Any) -> bool:
    return isinstance(X, getattr(sys.modules.get(library), class_name, ()))


def device_name(X: Any) -> str | None:
    """Return the name of the device that holds another library's array, or None if it is in host memory."""
    if type(X).__module__.startswith("array_api_strict"):  # its devices are pretended, and DLPack calls them the CPU
        return None if X.device == X.__array_namespace__().Device("CPU_DEVICE") else f"the device {X.device}"
    if not hasattr(X, "__dlpack_device__") or (device := int(X.__dlpack_device__()[0])) in _HOST_DEVICES:
        return None
    return f"a GPU ({_GPU_NAMES[device]})" if device in _GPU_NAMES else f"a device of DLPack type {device}"


def _require_host_memory(X: Any, name: str) -> None:
    if not _is_from("jax", "Array", X) and (device := device_name(X)):  # JAX's `__array__` fetches from any device
        raise ValueError(
            f"{name} is on {device}. LogisticRegression's fit and predictions, and logistic_path, can read X there "
            f"after sklearn.set_config(array_api_dispatch=True). For anything else, {COPY_TO_HOST}"
        )


def detached(X: Any) -> Any:
    """Return an array whose operations record no gradients."""
    return X.detach() if _is_from("torch", "Tensor", X) else X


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
    if not is_foreign(X):
        return X
    _require_host_memory(X, name)
    if _is_from("torch", "Tensor", X):
        values = _from_torch(X)
    else:
        values = np.asarray(X) if hasattr(X, "__array__") else _from_dlpack(X, name)
    return values if values.ndim == 2 or values.dtype != BFLOAT16 else widened(values)


def readable(values: Any, name: str) -> Any:
    """Do as `unwrapped`, but fetch from a device, and turn bfloat16 into float32.

    It suits labels, weights and offsets, which are small.
    """
    if is_foreign(values) and hasattr(values, "device") and device_name(values):
        values = values.cpu() if _is_from("torch", "Tensor", values) else fetch(values)
    values = unwrapped(values, name)
    return widened(values) if isinstance(values, np.ndarray) and is_bfloat16(values.dtype) else values


def host_arrays(attributes: dict[str, Any]) -> dict[str, np.ndarray]:
    """Return those of a model's fitted attributes that are other libraries' arrays, as NumPy arrays."""
    return {name: readable(part, name) for name, part in attributes.items() if name.endswith("_") and is_foreign(part)}
