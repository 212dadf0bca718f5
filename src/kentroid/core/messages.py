"""Messages that refer to parameters, which each interface spells in its own way."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

_CONVERTERS: dict[str, Callable[[object], str]] = {"r": repr, "s": str, "a": ascii}
# The command-line options whose spelling does not follow from the parameter name.
_IRREGULAR_OPTIONS = {"k": "-k", "n_clusters": "-k", "from_model": "--from", "random_state": "--seed"}


@dataclass(frozen=True, slots=True)
class Parameter:
    """A reference to the Python keyword `name`, with the `value` to pass unless that is `...`."""

    name: str
    value: Any = ...

    def format_keyword(self) -> str:
        """Return the Python spelling in backticks, such as `test_size=0.25`."""
        return f"`{self.name}`" if self.value is ... else f"`{self.name}={self.value!r}`"

    def format_option(self) -> str:
        """Return the command-line spelling, such as --test-size 0.25 or --no-header."""
        option = format_option_name(self.name)
        if self.value is ... or self.value is True:
            return option
        if self.value is False:
            return f"--no-{option[2:]}"
        values = self.value if isinstance(self.value, list | tuple) else [self.value]
        return f"{option} {','.join(map(str, values))}"


def format_option_name(parameter_name: str) -> str:
    """Return the command-line option that corresponds to a Python keyword."""
    return _IRREGULAR_OPTIONS.get(parameter_name, "--" + parameter_name.replace("_", "-"))


class Message:
    """Text with embedded `Parameter` references. `str()` gives the Python spelling.

    The parts are concatenated. Each is a string, a `Parameter`, a `Message`, an exception that has one, or a template
    string that interpolates any of these. Interpolated text is never parsed, so user data cannot become a parameter.
    """

    __slots__ = ("parts",)

    def __init__(self, *parts: object) -> None:
        self.parts: tuple[str | Parameter, ...] = tuple(_flatten_parts(parts))

    def __str__(self) -> str:
        return self.render(Parameter.format_keyword)

    @property
    def parameters(self) -> list[Parameter]:
        return [part for part in self.parts if isinstance(part, Parameter)]

    def render(self, format_parameter: Callable[[Parameter], str]) -> str:
        """Return the text, with each parameter spelled by `format_parameter`."""
        return "".join(part if isinstance(part, str) else format_parameter(part) for part in self.parts)


def join_parts(separator: str, parts: Iterable[object]) -> Message:
    """Join message parts, as `str.join` joins strings."""
    return Message(*[item for part in parts for item in (separator, part)][1:])


def _flatten_parts(parts: Iterable[Any]) -> Iterator[str | Parameter]:
    # Template strings are recognized by their attributes, because Python 3.12 has no `string.templatelib`.
    for part in parts:
        if isinstance(part, Parameter):
            yield part
        elif isinstance(part, Message):
            yield from part.parts
        elif isinstance(part, Exception) and isinstance(message := getattr(part, "message", None), Message):
            yield from message.parts
        elif hasattr(part, "interpolations"):
            yield from _flatten_parts(item if isinstance(item, str) else _evaluate_interpolation(item) for item in part)
        else:
            yield str(part)


def _evaluate_interpolation(interpolation: Any) -> object:
    value = interpolation.value
    if interpolation.conversion:
        value = _CONVERTERS[interpolation.conversion](value)
    return format(value, interpolation.format_spec) if interpolation.format_spec else value
