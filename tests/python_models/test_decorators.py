"""The decorators, called directly. Where PyTriton 0.7 gives a result, these expect the same."""

import asyncio
import dataclasses
import functools
import gc
import inspect
import weakref

import numpy as np
import pytest
import wrapt

import ingot
from ingot._errors import BadParameterError, DecoratorError, RowCountError, ValidationError

INPUTS = [
    ingot.TensorSpec("x", np.int64, (-1, -1)),
    ingot.TensorSpec("k", np.int64, (-1, 1), optional=True),
    ingot.TensorSpec("text", bytes, (-1, 1), optional=True),
]
KINDS = ["plain", "async", "generator", "async generator"]


def bind(function, outputs=("y",), *, name="m", server=None, inputs=INPUTS, **config):
    (server or ingot.Server()).bind(
        name,
        function,
        inputs=inputs,
        outputs=[ingot.TensorSpec(output, np.int64, (-1, -1)) for output in outputs],
        config=ingot.ModelConfig(**config),
    )
    return function


def request(x, k=None):
    """Each number becomes a row."""
    given = {"x": x} if k is None else {"x": x, "k": k}
    return {name: np.array(rows, np.int64).reshape(-1, 1) for name, rows in given.items()}


def flat(responses, name="y"):
    return [response and response[name].ravel().tolist() for response in responses]


def of_kind(kind, function):
    async def coroutine(*args, **kwargs):
        await asyncio.sleep(0)
        return function(*args, **kwargs)

    def generator(*args, **kwargs):
        yield function(*args, **kwargs)

    async def async_generator(*args, **kwargs):
        await asyncio.sleep(0)
        yield function(*args, **kwargs)

    return [function, coroutine, generator, async_generator][KINDS.index(kind)]


def outcome(result):
    """The one result that a function made by `of_kind` has."""

    async def collect():
        return [step async for step in result]

    if inspect.iscoroutine(result):
        return asyncio.run(result)
    if inspect.isgenerator(result) or inspect.isasyncgen(result):
        (only,) = result if inspect.isgenerator(result) else asyncio.run(collect())
        return only
    return result


def foreign(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def test_batch_joins_and_splits():
    seen = []

    @ingot.batch
    def double(x):
        seen.append(x.ravel().tolist())
        return {"y": 2 * x}

    responses = double([request([1, 2]), ingot.Request(request([])), ingot.Request(request([3]))])
    assert flat(responses) == [[2, 4], [], [6]]
    assert seen == [[1, 2, 3]]


def test_batch_copies_nothing_for_one_request():
    only = request([1, 2])
    (response,) = ingot.batch(lambda x: {"y": x})([ingot.Request(only)])
    assert response["y"] is only["x"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("shape", [(), (0, 1), (1, 2), (5, 1)])
def test_a_wrong_row_count_is_an_error(kind, count, shape):
    function = ingot.batch(of_kind(kind, lambda x: {"fine": x, "y": np.zeros(shape)}))
    with pytest.raises(ValueError, match=rf"'y' has the shape .* batch size is {2 * count}") as e:
        outcome(function([request([1, 2])] * count))
    assert e.value.code == "internal"


@pytest.mark.parametrize(
    ("requests", "message"),
    [
        ([request([1]), request([2], [3])], "different inputs.*@group_by_keys"),
        # The totals agree, so joining them would pair one caller's x with the other's k.
        ([request([1, 2], [1]), request([3], [2, 3])], "as many rows in each input"),
        ([request([1]), {"x": np.zeros((1, 2))}], r"input 'x'.*\(1, 1\), \(1, 2\)"),
        ([{"x": np.array(1)}], "'x' is a scalar.*@sample"),
        ([{"x": [1]}], "'x' is no array"),
        ([], "one or more requests"),
        (request([1]), "a list of"),
    ],
)
def test_batch_refuses_requests_that_it_cannot_join(requests, message):
    with pytest.raises(ValidationError, match=message):
        ingot.batch(lambda **inputs: inputs)(requests)


@pytest.mark.parametrize("decorator", [ingot.batch, ingot.sample])
def test_results_that_cannot_be_named(decorator):
    with pytest.raises(ValidationError, match="not bound to a model"):
        decorator(lambda x: [x])([request([1])])
    with pytest.raises(ValidationError, match=r"length 2, but model 'm' has the outputs \['y'\]"):
        bind(decorator(lambda x: (x, x)))([request([1])])
    with pytest.raises(ValidationError, match="unsupported type ndarray"):
        bind(decorator(lambda x: x))([request([1])])


def test_batch_on_a_model_without_a_batch_axis():
    uneven = [request([1, 2], [5])]
    assert flat(bind(ingot.batch(lambda x, k: [x + k]), batching=False)(uneven)) == [[6, 7]]
    with pytest.raises(RowCountError, match="use @sample"):
        bind(ingot.batch(lambda x, k: [k]), batching=False)(uneven)


def test_sample_runs_each_request_and_counts_no_rows():
    total = bind(ingot.sample(lambda x: [x.sum(keepdims=True)]), batching=False)
    assert flat(total([request([1, 2]), request([5, 6, 7])])) == [[3], [18]]


def test_group_by_keys():
    seen = []

    @ingot.group_by_keys
    @ingot.batch
    def add(x, k=0):
        seen.append(x.ravel().tolist())
        return {"y": x + k}

    reordered = dict(reversed(request([4], [20]).items()))
    assert flat(add([request([1]), request([2], [10]), request([3]), reordered])) == [
        [1],
        [12],
        [3],
        [24],
    ]
    assert seen == [[2, 4], [1, 3]]


def test_group_by_keys_counts_each_groups_responses():
    # Three requests and three responses in all.
    function = ingot.group_by_keys(lambda requests: [{}] * (3 - len(requests)))
    with pytest.raises(RowCountError, match="given 1 requests and returned 2"):
        function([request([1]), request([2]), request([3], [0])])


@pytest.mark.parametrize(
    ("values", "groups"),
    [
        (np.array([7, -1, 7, 3]), [[1], [3], [0, 2]]),
        (np.array([[1, 2], [1, 3], [1, 2], [1, 2]]), [[0, 2, 3], [1]]),
        (np.array([[np.nan], [1], [np.nan], [1]]), [[1, 3], [0, 2]]),
        (np.array([[b"a", b"bc"], [b"ab", b"c"]] * 2, object), [[0, 2], [1, 3]]),
        (np.array([[b"a\0"], [b"a"], [b"a"], [bytes([97, 0])]], object), [[1, 2], [0, 3]]),
        (np.array(["b", "a", "b", "b"]), [[1], [0, 2, 3]]),
    ],
)
def test_group_by_values(values, groups):
    seen = []

    @ingot.group_by_values("k")
    def function(x, k):
        seen.append(x.tolist())
        return {"y": 10 * x}

    assert function(x=np.arange(4), k=values)["y"].tolist() == [0, 10, 20, 30]
    assert seen == groups


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("decorate", "k"),
    [
        (ingot.sample, None),
        (lambda function: ingot.group_by_keys(ingot.batch(function)), [0]),
        (lambda function: ingot.batch(ingot.group_by_values("x")(function)), None),
    ],
    ids=["sample", "group_by_keys", "group_by_values"],
)
def test_a_reused_buffer_does_not_mix_callers(kind, decorate, k):
    result = {"y": np.zeros((1, 1), np.int64)}

    def echo(x, **_):
        result["y"][:] = x
        return result

    requests = [request([1]), request([2], k)]
    assert flat(outcome(decorate(of_kind(kind, echo))(requests))) == [[1], [2]]


def test_a_reused_tensor_of_another_library_is_cloned():
    class Tensor(bytearray):
        clone = bytearray.copy

    buffer = Tensor(1)

    @ingot.sample
    def echo(x):
        buffer[0] = x.item()
        return {"y": buffer}

    assert [response["y"][0] for response in echo([request([1]), request([2])])] == [1, 2]


def test_group_by_values_refuses_a_key_that_it_cannot_split():
    with pytest.raises(DecoratorError, match="'k' is a list"):
        ingot.group_by_values("k")(lambda x, k: {"y": x})(x=np.arange(2), k=[1, 2])


def test_group_by_values_keeps_the_longer_strings_of_a_later_group():
    function = ingot.group_by_values("k")(lambda k: {"y": np.array([b"a" * n for n in k])})
    assert function(k=np.array([3, 1]))["y"].tolist() == [b"aaa", b"a"]


@pytest.mark.parametrize(
    ("result", "error", "message"),
    [
        (lambda x: {"y": x[:1]}, RowCountError, "batch size is 2"),
        (lambda x: {"y": np.zeros((3 - len(x), 1))}, RowCountError, r"shape \(1, 1\)"),
        (lambda x: {"y": np.zeros((len(x), len(x)))}, RowCountError, "ConstantPadder"),
        (lambda x: {f"y{len(x)}": x}, ValidationError, "different outputs"),
    ],
)
def test_groups_whose_results_do_not_fit(result, error, message):
    function = ingot.batch(ingot.group_by_values("k")(lambda x, k: result(x)))
    with pytest.raises(error, match=message):
        function([request([1], [0]), request([2], [1]), request([3], [0])])


def test_group_by_values_with_a_key_that_is_absent():
    assert flat(
        bind(ingot.batch(ingot.group_by_values("k")(lambda x: [x])))([request([1, 2])])
    ) == [[1, 2]]
    with pytest.raises(ValidationError, match="'kk' is not among"):
        bind(ingot.batch(ingot.group_by_values("kk")(lambda x: [x])))([request([1])])


@pytest.mark.parametrize("decorator", [ingot.group_by_values("k"), ingot.pad_batch])
def test_decorators_that_belong_below_batch(decorator):
    with pytest.raises(DecoratorError, match="after the @batch"):
        bind(decorator(ingot.batch(lambda x, k: [x])))([request([1], [1])])


@pytest.mark.parametrize("decorator", [ingot.group_by_values, ingot.first_value])
def test_forgotten_parentheses(decorator):
    with pytest.raises(BadParameterError, match="names of inputs"):
        decorator(lambda x: x)


def test_groups_are_padded_to_one_shape():
    @ingot.batch
    @ingot.group_by_values("k", pad_fn=ingot.ConstantPadder(-1))
    @ingot.first_value("k")
    def repeat(x, k):
        return {"y": np.tile(x, k)}

    assert flat(repeat([request([7], [3]), request([8, 9], [1, 2])])) == [
        [7, 7, 7],
        [8, -1, -1, 9, 9, -1],
    ]


@pytest.mark.parametrize(("dtype", "empty"), [("S", b""), ("U", ""), (object, b"")])
def test_strings_are_padded_with_empty_ones(dtype, empty):
    short, long = np.array([[b"longest"]], dtype), np.array([[b"a", b"b"]], dtype)
    first, second = ingot.ConstantPadder(9)([{"y": short}, {"y": long, "z": short}])
    assert first["y"].tolist() == [[short[0, 0], empty]]
    assert first["y"].dtype == second["y"].dtype
    assert (list(first), list(second)) == (["y"], ["y", "z"])


@pytest.mark.parametrize("other", [np.zeros((1, 1), np.float32), np.zeros((1, 1, 1))])
def test_the_padder_refuses_other_dtypes_and_ranks(other):
    with pytest.raises(DecoratorError, match="same dtype and rank"):
        ingot.ConstantPadder()([{"y": np.zeros((1, 2))}, {"y": other}])


def test_fill_optionals():
    fill = ingot.fill_optionals(k=np.array([9]), text=np.array(["é"]))
    function = bind(fill(lambda requests: requests))
    given = [ingot.Request(request([1, 2]), {"p": 1}, id="first"), request([3], [4])]
    first, second = function(given)
    assert flat([first, second], "k") == [[9, 9], [4]]
    assert (first["text"].dtype, first["text"].tolist()) == (object, [["é".encode()]] * 2)
    assert (first.parameters, first.id) == ({"p": 1}, "first")
    assert list(given[0]) == ["x"]


@pytest.mark.parametrize(("batching", "shape"), [(True, (1,)), (False, (1, 1))])
def test_a_function_cannot_change_a_default(batching, shape):
    @ingot.fill_optionals(k=np.full(shape, 9))
    @ingot.sample
    def increment(x, k):
        k += 1
        return [k]

    bind(increment, batching=batching)
    assert flat(increment([request([0])]) + increment([request([0])])) == [[10], [10]]


@pytest.mark.parametrize(
    ("defaults", "message"),
    [
        ({"kk": np.array([1])}, "fits no input"),
        ({"k": 1}, "expected a NumPy array"),
        ({"k": np.array([1], np.int32)}, "dtype int32: expected int64"),
        ({"text": np.array([1])}, "dtype int64"),
        ({"k": np.array([[1]])}, "leaves the batch axis out"),
        ({"k": np.array([1, 2])}, r"shape \(2,\): expected \(1,\)"),
    ],
)
def test_wrong_defaults(defaults, message):
    function = bind(ingot.fill_optionals(**defaults)(lambda requests: requests))
    with pytest.raises(BadParameterError, match=message):
        function([request([1])])


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (np.array([2, 2]), {}, np.int64(2)),
        (np.array([[[2]], [[2]]]), {}, np.int64(2)),
        (np.array([[2], [2]]), {"squeeze_single_values": False}, np.array([2])),
        (np.array([[2, 3], [2, 3]]), {}, np.array([2, 3])),
        (np.array([[2], [3]]), {"strict": False}, np.int64(2)),
        (np.array([[b"a"], [b"a"]], object), {}, b"a"),
        (np.array([[b"a", b"b"]] * 2, object), {}, np.array([b"a", b"b"], object)),
        (np.array([np.nan, np.nan]), {}, np.float64("nan")),
    ],
)
def test_first_value(values, options, expected):
    decorate = ingot.first_value("k", "absent", **options)
    given = {"k": values}
    (in_request,) = decorate(lambda requests: requests)([given])
    for inputs in (decorate(lambda **inputs: inputs)(k=values), in_request):
        assert type(inputs["k"]) is type(expected)
        np.testing.assert_equal(dict(inputs), {"k": expected})
    assert given["k"] is values


def test_first_value_refuses_rows_that_differ_and_shows_none():
    function = ingot.batch(ingot.first_value("k")(lambda x, k: {"y": x}))
    with pytest.raises(DecoratorError, match="not equal") as raised:
        function([request([1], [1]), request([2], [1]), request([3], [31337])])
    assert "31337" not in str(raised.value)


@pytest.mark.parametrize("decorator", [ingot.first_value("k"), ingot.pad_batch])
def test_decorators_that_need_batching(decorator):
    with pytest.raises(DecoratorError, match="needs batching"):
        bind(decorator(lambda k: k), batching=False)(k=np.ones((1, 1)))


@pytest.mark.parametrize(
    ("preferred", "rows", "padded"),
    [(None, 3, 8), ([6, 2, 4], 1, 2), ([6, 2, 4], 4, 4), ([6, 2, 4], 5, 6), ([2], 3, 8)],
)
def test_pad_batch(preferred, rows, padded):
    batcher = ingot.DynamicBatcher(preferred_batch_size=preferred)
    function = bind(ingot.pad_batch(lambda x: x), max_batch_size=8, batcher=batcher)
    assert function(x=np.arange(rows)).tolist() == [*range(rows), *[rows - 1] * (padded - rows)]


def test_only_the_rows_of_padding_are_dropped():
    def returning(rows):
        function = bind(ingot.batch(ingot.pad_batch(lambda x: [x[:rows]])), max_batch_size=4)
        return flat(function([request([1]), request([2])]))

    assert returning(4) == returning(2) == [[1], [2]]
    with pytest.raises(RowCountError):
        returning(3)
    with pytest.raises(RowCountError):
        bind(ingot.batch(lambda x: [np.zeros((4, 1))]), max_batch_size=4)([request([1])])


def test_context():
    function = bind(ingot.context(lambda requests, context: context), max_batch_size=7)
    model = function([request([1])])
    assert (model.name, model.version, model.config.max_batch_size) == ("m", 1, 7)
    assert [spec.name for spec in model.inputs + model.outputs] == ["x", "k", "text", "y"]

    with pytest.raises(ValidationError, match="not bound"):
        ingot.context(lambda requests, context: context)([request([1])])
    with pytest.raises(DecoratorError, match="would hide the input.*model_of"):
        bind(function, inputs=[ingot.TensorSpec("context", bytes, (-1, 1))])([request([1])])


STACK = [
    ingot.context,
    ingot.fill_optionals(k=np.array([1])),
    ingot.group_by_keys,
    ingot.batch,
    ingot.group_by_values("k"),
    ingot.pad_batch,
    ingot.first_value("k"),
]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("form", ["function", "method", "__call__", "static", "class", "partial"])
@pytest.mark.parametrize("between", ["nothing", "wraps", "wrapt"])
def test_a_whole_stack(kind, form, between):
    other = {"nothing": lambda function: function, "wraps": foreign}.get(between)
    if between == "wrapt":

        @wrapt.decorator
        def other(wrapped, instance, args, kwargs):
            assert form == "partial" or all(isinstance(argument, list) for argument in args)
            return wrapped(*args, **kwargs)

    def scale(*own, x, k, context, text=None):
        assert len(own) == (form not in ("function", "static"))
        assert (len(x), context.name, ingot.model_of().name) == (4, "m", "m")
        return [x * k]

    function = of_kind(kind, scale)
    for decorator in reversed(STACK):
        function = decorator(other(function))
    function = other(function)
    members = {"__call__": function, "static": staticmethod(function), "of": classmethod(function)}
    owner = type("Owner", (), members)()
    bound = {
        "function": function,
        "method": owner.__call__,
        "__call__": owner,
        "static": owner.static,
        "class": owner.of,
        "partial": functools.partial(function, 5),
    }[form]
    bind(bound)
    with_text = {**request([4], [3]), "text": np.array([[b"t"]], object)}
    responses = outcome(bound([request([1, 2], [10, 1]), with_text, request([3])]))
    assert flat(responses) == [[10, 2], [12], [3]]


@pytest.mark.parametrize("kind", KINDS)
def test_a_decorated_function_keeps_its_name_and_kind(kind):
    function = of_kind(kind, lambda x: [x])
    decorated = ingot.batch(function)
    assert decorated.__name__ == function.__name__
    for is_kind in (
        inspect.iscoroutinefunction,
        inspect.isgeneratorfunction,
        inspect.isasyncgenfunction,
    ):
        assert is_kind(decorated) == is_kind(function)


def test_streams_of_different_lengths():
    @ingot.group_by_keys
    @ingot.batch
    @ingot.group_by_values("k")
    @ingot.first_value("k")
    def count(x, k=2):
        for step in range(k):
            yield [x + step]

    bind(count, decoupled=True)
    steps = count([request([10], [1]), request([20]), request([30, 40], [3, 3])])
    assert [flat(step) for step in steps] == [
        [[10], [20], [30, 40]],
        [None, [21], [31, 41]],
        [None, None, [32, 42]],
    ]
    with pytest.raises(RowCountError, match="rows of one request"):
        list(count([request([10, 20], [1, 2])]))


def test_closing_a_stream_closes_every_groups():
    closed = []

    def endless(x, k):
        try:
            while True:
                yield {"y": x}
        finally:
            closed.append(k.item())

    async def async_endless(x, k):
        try:
            while True:
                yield {"y": x}
        finally:
            closed.append(k.item())

    def start(function):
        return ingot.batch(ingot.group_by_values("k")(function))([request([1, 2], [5, 6])])

    async def take_one():
        stream = start(async_endless)
        await anext(stream)
        await stream.aclose()
        assert sorted(closed) == [5, 5, 6, 6]

    stream = start(endless)
    next(stream)
    stream.close()
    assert sorted(closed) == [5, 6]
    asyncio.run(take_one())


@dataclasses.dataclass
class Unhashable:
    """All of these are equal, and print alike."""

    @ingot.batch
    def __call__(self, x):
        return [x]

    @ingot.batch
    def other(self, x):
        return [x]


def names(function):
    return list(function([request([1])])[0])


def test_each_callable_knows_its_own_model():
    server, first, second = ingot.Server(), Unhashable(), Unhashable()
    functions = {"a": first, "b": first.other, "c": second.__call__, "d": second.other}
    for name, function in functions.items():
        bind(function, [name], name=name, server=server)
    assert [names(f) for f in (first.__call__, first.other, second, second.other)] == [
        ["a"],
        ["b"],
        ["c"],
        ["d"],
    ]
    assert {name: ingot.model_of(f).name for name, f in functions.items()} == {n: n for n in "abcd"}
    assert vars(first) == {}
    with pytest.raises(ValidationError, match="not bound"):
        ingot.model_of(Unhashable())
    with pytest.raises(ValidationError, match="outside a bound function"):
        ingot.model_of()


@pytest.mark.parametrize("kind", KINDS)
def test_models_that_share_their_lower_layers(kind):
    shared = ingot.batch(of_kind(kind, lambda x: [x]))
    upper = bind(ingot.group_by_keys(shared), ["upper"])
    bind(shared, ["shared"])
    later = bind(ingot.group_by_keys(shared), ["later"])
    for function, name in [(upper, "upper"), (shared, "shared"), (later, "later")]:
        assert list(outcome(function([request([1])]))[0]) == [name]


def test_a_failed_bind_leaves_the_earlier_model():
    server = ingot.Server()
    function = bind(ingot.batch(lambda x: [x]), ["kept"], server=server)
    with pytest.raises(ingot.Error):
        bind(function, ["refused"], server=server)
    assert names(function) == ["kept"]


def test_binding_keeps_no_object_alive():
    owner = Unhashable()
    reference = weakref.ref(owner)
    bind(owner.other, ["kept"])
    gc.collect()
    assert names(owner.other) == ["kept"]
    del owner
    gc.collect()
    assert reference() is None
    # One of these takes the place in memory of the one that was bound.
    for successor in [Unhashable() for _ in range(1000)]:
        with pytest.raises(ValidationError, match="not bound"):
            names(successor.other)


def test_an_object_without_weak_references():
    class Slotted:
        __slots__ = ()
        __call__ = Unhashable.__call__

    server = ingot.Server()
    assert names(bind(Slotted(), ["slotted"], server=server)) == ["slotted"]


def test_the_running_model_decides():
    shared = ingot.batch(lambda x: [x])
    other = ingot.batch(lambda x: [x + 1])
    unbound = ingot.batch(lambda x: [x + 2])

    def outer(requests):
        assert (names(other), names(unbound)) == (["of_other"], ["of_outer"])
        assert ingot.model_of().name == "outer"
        return unbound(requests)

    with ingot.Server(http_port=0, allow_grpc=False, allow_metrics=False) as server:
        for name, function in {"a": shared, "b": shared, "other": other, "outer": outer}.items():
            bind(function, [f"of_{name}"], name=name, server=server)
        for name, expected in {"a": 1, "b": 1, "outer": 3}.items():
            assert flat([server.infer(name, request([1]))], f"of_{name}") == [[expected]]
        assert names(shared) == ["of_b"]


def test_served_streams_of_different_lengths():
    @ingot.batch
    @ingot.group_by_values("k")
    @ingot.first_value("k")
    async def count(x, k):
        for step in range(k):
            yield [x + step]

    with ingot.Server(http_port=0, allow_grpc=False, allow_metrics=False) as server:
        # Only a full batch runs.
        batcher = ingot.DynamicBatcher(max_queue_delay_microseconds=3600e6)
        bind(count, server=server, max_batch_size=2, batcher=batcher, decoupled=True)
        streams = [server.infer_stream("m", request([10 * k], [k]), timeout=60) for k in (1, 3)]
        assert [flat(stream) for stream in streams] == [[[10]], [[30], [31], [32]]]
