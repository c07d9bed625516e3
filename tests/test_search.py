"""A slice of the search in ``search/``. New shapes cost JAX a compilation, so it gets few."""

import pytest
from libraries import EAGER, NUMPY, SINGLE
from search.cases import draw
from search.routes import failures

OTHERS = [lib for lib in EAGER + SINGLE if lib is not NUMPY]
CASES = [(NUMPY, seed) for seed in range(100)]
CASES += [(lib, seed) for lib in OTHERS if "jax" not in lib.name for seed in range(100, 108)]
CASES += [(lib, 108) for lib in OTHERS if "jax" in lib.name]


@pytest.mark.parametrize(("library", "seed"), CASES, ids=lambda x: getattr(x, "name", x))
def test_every_route_keeps_its_promises(library, seed):
    with library.scope():
        case = draw(seed, library.double)
        assert not list(failures(library, case)), case.name
