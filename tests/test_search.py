"""A slice of the search in ``search/``. New shapes cost JAX a compilation, so it has none."""

import pytest
from libraries import EAGER, NUMPY, SINGLE
from search.cases import draw
from search.routes import failures

OTHERS = [lib for lib in EAGER + SINGLE if lib is not NUMPY and "jax" not in lib.name]
# Seeds that have each shown a fault of another kind.
FOUND = [
    1173,
    1280,
    1448,
    1515,
    1628,
    2422,
    2507,
    2538,
    2898,
    2910,
    3886,
    4660,
    5977,
    7233,
    7374,
    8717,
    9504,
    9851,
    20411,
    22513,
    22920,
    30366,
    31804,
    33044,
    35705,
    82182,
    105459,
    108279,
    112459,
    118619,
    119019,
    122559,
    133379,
    137059,
    236939,
    303199,
    467199,
    825119,
    920226,
    930236,
    1000416,
]
CASES = [(NUMPY, seed) for seed in [*range(80), *FOUND]]
CASES += [(lib, seed) for lib in OTHERS for seed in range(100, 108)]
CASES += [(SINGLE[1], 10089), (SINGLE[1], 10397), (SINGLE[1], 50028)]


@pytest.mark.parametrize(("library", "seed"), CASES, ids=lambda x: getattr(x, "name", x))
def test_every_route_keeps_its_promises(library, seed):
    with library.scope():
        case = draw(seed, library.double)
        assert not list(failures(library, case)), case.name
