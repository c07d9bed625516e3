"""A long run of the search: ``python -m search FIRST COUNT [LIBRARY]``, from ``tests/``."""

import sys

from libraries import EAGER, SINGLE

from search.cases import draw
from search.routes import failures


def main(first, count, name="numpy"):
    (lib,), total = (lib for lib in EAGER + SINGLE if lib.name == name), 0
    for seed in range(int(first), int(first) + int(count)):
        with lib.scope():
            case = draw(seed, lib.double)
            for failure in failures(lib, case):
                total += 1
                print(f"{case.name}: {failure}", flush=True)
    print(f"{total} failures in {count} cases")
    return bool(total)


sys.exit(main(*sys.argv[1:]))
