"""Autograd's rules for values that were computed outside it."""

import functools
from typing import Any, ClassVar

import torch
from torch.autograd import forward_ad

from xpfit._backends.arrays import Arrays
from xpfit._backends.derivatives import Derivatives
from xpfit._backends.types import Kernel, Native


class TorchDerivatives(Derivatives):
    name: ClassVar[str | None] = "torch.autograd"

    def has_graph(self, x: Native) -> bool:
        return isinstance(x, torch.Tensor) and x.requires_grad and torch.is_grad_enabled()

    def as_if(
        self, values: tuple[Native, ...], model: Kernel, constants: Any, inputs: tuple[Native, ...]
    ) -> tuple[Native, ...]:
        tensors = [x for x in inputs if isinstance(x, torch.Tensor)]
        if any(forward_ad.unpack_dual(x).tangent is not None for x in tensors):
            raise NotImplementedError("PyTorch's forward mode is not supported; use backward()")
        if not any(map(self.has_graph, tensors)):
            return values

        # Every tensor must be an argument, or it would escape from torch.func's transforms.
        def flat_model(*flat: Any) -> Any:
            return model(flat[len(values) : -len(inputs)], *flat[-len(inputs) :])

        return tuple(_AsIf.apply(self.be, flat_model, len(values), *values, *constants, *inputs))

    def implicit(self, function: Kernel, x: Native, inputs: tuple[Native, ...]) -> Native:
        return _Root.apply(function, x.detach(), *inputs)

    def gradient(self, function: Kernel, args: tuple[Native, ...]) -> tuple[Native, ...]:
        return tuple(torch.func.grad(function, tuple(range(len(args))))(*args))


def _pull_back(function: Kernel, inputs: tuple[Any, ...], cotangent: Any, wanted: Any) -> list[Any]:
    """The cotangents of the wanted inputs, and None for the others."""
    places = [place for place, want in enumerate(wanted) if want]

    # Unlike vjp, grad goes backward while its own level is alive, which nested rules need.
    def paired(*values: Native) -> Native:
        given = dict(zip(places, values, strict=True))
        outputs = function(*(given.get(place, x) for place, x in enumerate(inputs)))
        pairs = (
            zip(outputs, cotangent, strict=True)
            if isinstance(outputs, tuple)
            else [(outputs, cotangent)]
        )
        return sum((output * weight).sum() for output, weight in pairs)

    found = torch.func.grad(paired, tuple(range(len(places))))(*(inputs[p] for p in places))
    by_place = dict(zip(places, found, strict=True))
    return [by_place.get(place) for place in range(len(inputs))]


def _save(ctx: Any, values: tuple[Any, ...]) -> None:
    ctx.others = [None if isinstance(x, torch.Tensor) else x for x in values]
    ctx.save_for_backward(*(x if isinstance(x, torch.Tensor) else None for x in values))


def _saved(ctx: Any) -> tuple[Any, ...]:
    pairs = zip(ctx.saved_tensors, ctx.others, strict=True)
    return tuple(other if tensor is None else tensor for tensor, other in pairs)


class _AsIf(torch.autograd.Function):
    """Values computed elsewhere, with the derivatives of a model that runs only on demand."""

    generate_vmap_rule = True

    @staticmethod
    def forward(backend: Arrays, model: Kernel, count: int, *inputs: Any) -> Any:
        return tuple(value.clone() for value in inputs[:count])

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        _save(ctx, inputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: Native) -> Any:
        backend, model, _, *inputs = _saved(ctx)
        with backend.scope():
            pulled = _pull_back(model, tuple(inputs), cotangents, ctx.needs_input_grad[3:])
        return None, None, None, *pulled


class _Root(torch.autograd.Function):
    """The implicit function theorem. The adjoint is a root too, so every order is right."""

    generate_vmap_rule = True

    @staticmethod
    def forward(function: Kernel, x: Native, *inputs: Any) -> Native:
        return x.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Native) -> None:
        _save(ctx, (inputs[0], output, *inputs[2:]))

    @staticmethod
    def backward(ctx: Any, cotangent: Native) -> Any:
        function, x, *inputs = _saved(ctx)

        def adjoint(v: Native, cotangent: Native, x: Native, *inputs: Any) -> Native:
            return _pull_back(function, (x, *inputs), v, [True])[0] - cotangent

        v = cotangent - adjoint(cotangent, cotangent, x, *inputs)
        v = _Root.apply(adjoint, v.detach(), cotangent, x, *inputs)
        at_root = functools.partial(function, x)
        return None, None, *_pull_back(at_root, tuple(inputs), -v, ctx.needs_input_grad[2:])
