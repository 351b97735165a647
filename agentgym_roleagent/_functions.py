"""A user's own functions, given as objects or as "module:name"."""

import functools
import inspect
import pkgutil
import re
import sys
import sysconfig
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

from agentgym_roleagent._event_loop import finished

_NAME = re.compile(r"[\w.]+:[\w.]+")
_LIBRARIES = (
    *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parent),
    "<frozen",
)


class FunctionError(ValueError):
    """A user's function is missing, or cannot be called, or gave the wrong kind of result."""


class Function:
    """One that is given by name is imported only by `load`, so settings are safe to read."""

    def __init__(self, given: str | Callable[..., Any], /, **arguments: Any) -> None:
        self.name = given if isinstance(given, str) else _name_of(given)
        self.arguments = arguments
        self._loaded = None if isinstance(given, str) else given

    @classmethod
    def of(cls, value: object) -> "Function":
        """A table has the function under `function`, and its keyword arguments beside it."""
        if isinstance(value, Function):
            return value
        if isinstance(value, Mapping) and "function" in value:
            arguments = {**value}
            inner = cls.of(arguments.pop("function"))
            return cls(inner._loaded or inner.name, **inner.arguments | arguments)
        if callable(value) or (isinstance(value, str) and ":" in value):
            return cls(value)
        raise FunctionError(f'It must be a function, or its name as "module:name"; got {value!r}')

    def load(self) -> Callable[..., Any]:
        function = self._bare()
        return functools.partial(function, **self.arguments) if self.arguments else function

    def _bare(self) -> Callable[..., Any]:
        if self._loaded is None:
            self._loaded = _import(self.name)
        return self._loaded

    def check(self, role: str, *arguments: str, **keywords: object) -> Self:
        """Refuse a function that could not be called with arguments of these names."""
        title = f"The {role} {self.name}"
        check_signature(self._bare(), title, *arguments, **self.arguments | keywords)
        return self

    def takes(self, name: str) -> bool:
        """Whether it asks for an optional argument, by having one of this name."""
        try:
            return name in inspect.signature(self._bare()).parameters
        except ValueError:
            return False

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        function = self.load()
        try:
            return finished(function(*arguments, **keywords))
        except FunctionError:
            raise
        except Exception as error:
            raise FunctionError(f"{self.name} raised {with_place(error)}") from error

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Function):
            return False
        return self.name == other.name and self.arguments == other.arguments

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return self.name

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


def is_function_name(text: str) -> bool:
    return _NAME.fullmatch(text) is not None


def check_signature(function: Any, title: str, *arguments: str, **keywords: object) -> None:
    try:
        signature = inspect.signature(function)
    except ValueError:
        return  # Some built-in functions do not say what they take.
    try:
        signature.bind(*arguments, **keywords)
    except TypeError as error:
        wanted = ", ".join([*arguments, *(f"{name}=" for name in keywords)])
        raise FunctionError(f"{title} must take ({wanted}): {error}.") from None


def wrong_result(role: str, function: object, wanted: str, result: object) -> FunctionError:
    name = Function.of(function).name
    return FunctionError(f"The {role} {name} must return {wanted}; it returned {result!r:.200}.")


def with_place(error: BaseException) -> str:
    place = users_line(traceback.extract_tb(error.__traceback__))
    return f"{type(error).__name__}: {error} (in {place})"


def users_line(stack: traceback.StackSummary) -> str:
    """The innermost line that is in no library, or else the innermost."""
    own = [frame for frame in stack if not frame.filename.startswith(_LIBRARIES)]
    frame = (own or stack)[-1]
    return f"{frame.filename}, line {frame.lineno}"


def _name_of(function: Callable[..., Any]) -> str:
    """The name is in <> unless importing it would give this very function."""
    inner = function.func if isinstance(function, functools.partial) else function
    named: Any = inner if hasattr(inner, "__qualname__") else type(inner)
    module, name = getattr(named, "__module__", None) or "builtins", named.__qualname__
    found: object = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    if found is function or ("<" in name and inner is function):
        return f"{module}:{name}"
    # A partial's numbers tell runs apart. Its other arguments may be large, or secret.
    given = []
    if isinstance(function, functools.partial):
        given = [*enumerate(function.args), *function.keywords.items()]
    numbers = [f" {key}={value}" for key, value in given if isinstance(value, int | float)]
    return f"{module}:<{name}{''.join(numbers)}>"


def _import(name: str) -> Callable[..., Any]:
    if not is_function_name(name):
        raise FunctionError(f"{name} cannot be imported by name. Pass the function from Python.")
    # A command's path, unlike a script's, lacks the folder that the user works in.
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        function: object = pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        of_a_script = name.startswith("__main__:")
        cause = "it is a script's own, so pass it from Python" if of_a_script else error
        raise FunctionError(f"Cannot import {name}: {cause}.") from error
    except Exception as error:
        raise FunctionError(f"Importing {name} raised {with_place(error)}") from error
    if not callable(function):
        raise FunctionError(f"{name} is a {type(function).__name__}, and not a function.")
    return function
