"""Writes CSV bodies into the folder argv[1], each after its model's name."""

import sys
from pathlib import Path

NUMBERS = ["1,0\n0,1\n", "\ufeff 1 , +1.0e0 \r\n\r\n", '"1",true\r0,FALSE', "a,b\n1,2", "1;2\n"]
INTEGERS = [f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
BODIES = {
    **dict.fromkeys(["BOOL", *INTEGERS], (*NUMBERS, "127,-128,65535,9007199254740993")),
    **dict.fromkeys(["FP16", "BF16", "FP32", "FP64"], (NUMBERS[0], "nan,-inf,1e-50,65504,-0,.1")),
    "BYTES": ['a,"b,""c""\r\nd"\n é , \n', '""\n\n" "\n'],
    "scalar": ["2.5\n"],
    "vector": ["1,2,3", "1\n2\n3\n"],
    "text": ['"one, two"'],
    "box": ["1,2,3,4\n"],
    "table": ['1.5,2,"x",3\n4,5,y,-6\n'],
    "any": ["1," * 13 + "text\n"],
}

for model, bodies in BODIES.items():
    for number, body in enumerate(bodies):
        Path(sys.argv[1], f"{model}-{number}").write_bytes(f"{model}\n{body}".encode())
