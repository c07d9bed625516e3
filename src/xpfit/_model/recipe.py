"""How a file's columns become a fit's. A saved model holds this, so that predictions match."""

import math
from typing import Any, NamedTuple

import numpy as np

from xpfit._backends import Native
from xpfit._model.features import monomials, polynomial, term_name

_MOST_TERMS = 10_000


class Column(NamedTuple):
    name: str
    place: int
    levels: tuple[str, ...] | None  # None for numbers; the first category is the baseline
    truths: bool = False  # whether the file at hand spells its numbers as true and false
    unit: str = ""  # any that its numbers must not differ from

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "place": self.place, "levels": self.levels}


class Recipe(NamedTuple):
    features: tuple[Column, ...]
    target: Column
    degree: int
    has_header: bool
    width: int

    def names(self) -> list[str]:
        """The numeric columns and their products come first, then the indicators."""
        numeric = [column.name for column in self.features if column.levels is None]
        count = math.comb(len(numeric) + self.degree, self.degree) - 1
        if count > max(_MOST_TERMS, len(numeric)):
            raise ValueError(
                f"--degree {self.degree} makes {count:,} terms; the limit is {_MOST_TERMS:,}"
            )
        if self.degree > 1:
            numeric = [term_name(numeric, term) for term in monomials(len(numeric), self.degree)]
        levels = ((c.name, level) for c in self.features for level in (c.levels or ())[1:])
        return numeric + [f"{name}={level}" for name, level in levels]

    def expand(self, values: Native) -> Native:
        """From a value per feature, in which a category is its number, to the columns of a fit."""
        is_number = [column.levels is None for column in self.features]
        numeric = values if all(is_number) else values[:, is_number]
        parts = [
            polynomial(numeric, self.degree) if self.degree > 1 and any(is_number) else numeric
        ]
        for j, column in enumerate(self.features):
            if column.levels:
                parts.append(values[:, j : j + 1] == np.arange(1, len(column.levels)))
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)

    def to_json(self) -> dict[str, Any]:
        features = [column.to_json() for column in self.features]
        return self._asdict() | {"features": features, "target": self.target.to_json()}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Recipe":
        def column(name: str, place: int, levels: list[str] | None) -> Column:
            return Column(name, place, None if levels is None else tuple(levels))

        features = tuple(column(**each) for each in saved["features"])
        return cls(features, column(**saved["target"]), *(saved[key] for key in cls._fields[2:]))
