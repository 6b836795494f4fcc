import pytest
from compiler_cases import compiled


@pytest.fixture(params=["x86-64", "x86-64-v3"])
def runner(request):
    return lambda source: compiled(source, target=request.param).run
