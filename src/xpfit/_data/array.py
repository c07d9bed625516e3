"""Turns whatever the caller holds into an array of real numbers."""

import sys
from typing import Any

import array_api_compat as compat
import numpy as np

from xpfit._backends import NUMPY, Backend, Native, backend_of, is_sparse
from xpfit._data import frame


def as_array(value: Any, name: str, beside: Native = None) -> Native:
    """``value`` in its own library. Lists and scalars join the library of ``beside``."""
    array = value if type(value) is np.ndarray else _convert(value, name, beside)
    if backend_for(array).floating(array.dtype) is not None:
        return array
    if array.dtype == object and not any(isinstance(x, str | bytes) for x in array.flat):
        try:
            return array.astype(float)
        except (TypeError, ValueError) as error:
            raise TypeError(f"{name} must hold real numbers: {error}") from None
    raise TypeError(f"{name} must hold real numbers, but its dtype is {array.dtype}")


def _convert(value: Any, name: str, beside: Native) -> Native:
    masked = sys.modules.get("numpy.ma")
    if masked and isinstance(value, masked.MaskedArray):
        raise TypeError(f"{name} is a masked array; leave out the masked rows or fill them")
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    if is_sparse(value):
        return sys.modules["scipy.sparse"].csr_array(value) if name == "X" else value.toarray()
    if frame.is_frame(value):
        return frame.to_numpy(value, name)
    if compat.is_array_api_obj(value) and not isinstance(value, np.generic):
        return value
    if value is None:
        raise TypeError(f"{name} is required")
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError(f"{name} is ragged: its rows must all have the same length") from None
    if beside is None:
        return array
    return backend_for(beside).from_numpy(np.asarray(as_array(array, name), dtype=float))


def backend_for(x: Native) -> Backend:
    """The backend that computes on ``x``, or on the pieces that ``x`` is made of."""
    if type(x) is np.ndarray or isinstance(x, frame.Columns) or compat.is_dask_array(x):
        return NUMPY
    return backend_of(x)


def float_named(be: Backend, name: str) -> Any:
    """The backend's float32 as its arrays report it, or else its widest float."""
    return be.full((), 0.0, be.xp.float32).dtype if name == "float32" else be.widest


def check_together(X: Native, other: Native, name: str, first: str = "X") -> None:
    """Refuse arrays of different libraries or devices."""
    be, other_be = backend_for(X), backend_for(other)
    if be is other_be is NUMPY:
        return
    if be.library != other_be.library:
        raise TypeError(
            f"{first} is a {be.library} array but {name} is a {other_be.library} array; "
            "convert them to one library"
        )
    here, there = be.place(X), other_be.place(other)
    if here is not None and there is not None and here != there:
        raise ValueError(
            f"{first} is on device {here} but {name} is on {there}; move them to one device"
        )


def to_host(x: Any) -> Native:
    """Any array, frame or list as a NumPy array."""
    array = as_array(x, "the array")
    be = backend_for(array)
    return be.to_numpy(be.dense(array))


def moved(x: Native, target: Native, dtype: Any) -> Native:
    """``x`` in the library, on the device and with the dtype in which ``target`` is computed."""
    be, own = backend_for(target), backend_for(x)
    if own is be is NUMPY or (
        own.library == be.library and (own.place(x) == be.place(target) or not own.readable(x))
    ):
        return be.cast(x, dtype)
    if own.library == be.library:
        return be.to_device(x, dtype)
    return be.from_numpy(own.to_numpy(x), dtype)
