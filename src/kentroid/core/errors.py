"""The exception for invalid data and parameters."""

from typing import Any

from kentroid.core.messages import Message


class InputError(ValueError):
    """Raised for data or parameters that cannot be used. The message gives the cause, the value and the remedy.

    Parameters
    ----------
    *parts : str, template string or Parameter
        The parts of the message, which are concatenated.

    Attributes
    ----------
    message : Message
        The message with its parameter references. `str(error)` spells them as Python keywords (`test_size`), and the
        command spells them as options (`--test-size`).

    Examples
    --------
    >>> from kentroid import InputError, KMeans
    >>> try:
    ...     KMeans(0).fit([[1.0], [2.0]])
    ... except InputError as error:
    ...     print(error)
    `n_clusters` must be an integer of at least 1, not 0.
    """

    def __init__(self, *parts: object) -> None:
        self.message = Message(*parts)
        super().__init__(str(self.message))

    def __reduce__(self) -> tuple[Any, ...]:
        """Keep the parameter references when the error is sent from a Dask worker."""
        return type(self), self.message.parts
