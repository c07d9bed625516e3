"""Control flow, which a compiler that traces has to see. A state is an array, or tuples of them."""

from collections.abc import Callable
from typing import Any, cast

from xpfit._backends import tuning
from xpfit._backends.arrays import Arrays
from xpfit._backends.types import Array, Kernel, Native


class Control(Arrays):
    def run(self, function: Kernel, args: tuple[Any, ...]) -> Any:
        return function(*args)

    def any(self, flags: Array) -> bool:
        return bool(self.xp.any(flags))

    def surely_none(self, flags: Array) -> bool:
        """For skipping work that is harmless, and so is done wherever the flags are traced."""
        return self.readable(flags) and not self.any(flags)

    def branch[State](self, needed: Array, step: Callable[[State], State], state: State) -> State:
        """Take ``step`` if any problem in the stack needs it."""
        return step(state) if self.any(needed) else state

    def select[State](self, flags: Array, chosen: State, other: State) -> State:
        """``where`` on each array of two records, so that a stack's problems keep their own."""
        if not isinstance(chosen, tuple):  # a scalar is common to them all
            return self.xp.where(flags, chosen, other) if getattr(chosen, "ndim", 0) else chosen
        pairs = zip(chosen, cast(tuple[Any, ...], other), strict=True)
        return cast(State, type(chosen)(*(self.select(flags, *pair) for pair in pairs)))

    def loop[State](
        self,
        step: Callable[[Any, State], State],
        state: State,
        needed: Callable[[State], Array],
        limit: Any,
        *,
        cheap: bool = False,
    ) -> State:
        """Repeat ``step(index, state)`` while it is needed, at most ``limit`` times.

        Cheap steps must be harmless once not needed: a GPU is asked only now and then.
        """
        stride = tuning.GPU_STEPS_PER_LOOK if cheap and self.on_gpu else 1
        for index in range(int(limit)):
            if index % stride == 0 and not self.any(needed(state)):
                break
            state = step(index, state)
        return state

    def put(self, x: Native, index: Any, value: Array) -> Array:
        """Set a row of a scratch array, at an index that may be a loop's."""
        x[..., index, :] = value
        return x
