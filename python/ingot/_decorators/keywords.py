from collections.abc import Callable

from ingot._context import BoundModel, require
from ingot._decorators.wrapping import Arguments, Function, Keywords, Planned, unchanged, wrap
from ingot._errors import DecoratorError


def with_keyword(
    function: Function, keyword: str, value_of: Callable[[BoundModel], object]
) -> Function:
    """The decorator `@keyword`, which passes something about the model as that keyword."""

    def plan(model: BoundModel | None, args: Arguments, kwargs: Keywords) -> Planned:
        model = require(model, f"@{keyword} tells a function about its model")
        if any(spec.name == keyword for spec in model.inputs):
            raise DecoratorError(
                f"@{keyword} would hide the input '{keyword}' of model '{model.name}'. Call "
                "ingot.model_of() in the function instead"
            )
        return [(args, {**kwargs, keyword: value_of(model)})], unchanged

    return wrap(keyword, function, plan)


def context(function: Function) -> Function:
    """Passes the function's `BoundModel` as the keyword `context`."""
    return with_keyword(function, "context", lambda model: model)
