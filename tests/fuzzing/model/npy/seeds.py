"""Small arrays of every dtype, in each version, byte order and layout."""

import itertools
import sys
from pathlib import Path

import numpy as np

DTYPES = ["b1", "i1", "u2", "i4", "u8", "f2", "f4", "f8", "U3", "c8"]
SHAPES = [(), (0, 2), (3,), (2, 1, 3)]

if __name__ == "__main__":
    choices = itertools.product(DTYPES, "<>", SHAPES, "CF")
    for number, (dtype, byte_order, shape, order) in enumerate(choices):
        values = np.arange(np.prod(shape, dtype=int)).reshape(shape)
        with Path(sys.argv[1], f"seed-{number}").open("wb") as file:
            version = (1 + number % 3, 0)
            np.lib.format.write_array(file, values.astype(byte_order + dtype, order), version)
