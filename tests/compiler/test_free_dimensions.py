"""Sizes that are known only at run time."""

import pytest
from compiler_cases import check, compiled, model


@pytest.mark.parametrize("name", ["3", "a + b"])
def test_a_name_that_reads_like_another_size_is_not_taken_for_it(name):
    source = model("""(float[3] x, float[a] u, float[b] v, float[c] w)
        => (float[?] p, float[?] q, float[?] r) {
        both = Concat<axis = 0>(u, v) p = Neg(x) q = Neg(both) r = Neg(w)
    }""")
    source.graph.input[3].type.tensor_type.shape.dim[0].dim_param = name
    check(compiled(source).run, source, {"a": 1, "b": 1, name: 40})
