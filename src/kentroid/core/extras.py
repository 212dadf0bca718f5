"""Import of optional dependencies."""

import importlib
from types import ModuleType

from kentroid.core.errors import InputError


def import_optional(module_name: str, *, extra: str) -> ModuleType:
    """Import a module that the package extra `extra` installs, or raise `InputError` with the install command."""
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        raise InputError(
            f"This feature requires kentroid's {extra} extra, but {module_name} cannot be imported ({error}). "
            f'In the kentroid source directory, run: pip install ".[{extra}]"'
        ) from error
