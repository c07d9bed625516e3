"""The rules by which a library differentiates. The standard has none, so values pass as is."""

from collections.abc import Sequence
from typing import Any, ClassVar

from xpfit._backends.arrays import Part
from xpfit._backends.types import Array, Kernel


class Derivatives(Part):
    name: ClassVar[str | None] = None  # of the library's autodiff, if it has any

    def has_graph(self, x: Array) -> bool:
        """Whether derivatives by ``x`` are being recorded, though its values can be read."""
        return False

    def as_if(
        self, values: tuple[Array, ...], model: Kernel, constants: Any, inputs: tuple[Any, ...]
    ) -> tuple[Array, ...]:
        """``values``, to be differentiated as if they were ``model(constants, *inputs)``."""
        return values

    def implicit(self, function: Kernel, x: Array, inputs: tuple[Any, ...]) -> Array:
        """``x``, to be differentiated as the root of ``function(x, *inputs)``.

        The function's Jacobian by ``x`` must be close to the identity there.
        """
        return x

    def gradient(self, function: Kernel, args: tuple[Array, ...]) -> tuple[Array, ...]:
        """The gradient of a scalar function, where ``name`` is set."""
        raise NotImplementedError

    def register(self, record: type, fields: Sequence[str], static: Sequence[str]) -> None:
        """Let a dataclass pass through the library's transformations."""
