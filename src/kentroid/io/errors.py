"""Errors that the readers of several formats raise."""

from kentroid.core.errors import InputError

_MAX_REASON_LENGTH = 200


def create_corrupt_file_error(file_name: str, format_name: str, error: BaseException) -> InputError:
    """Return the error for a file whose parser raised `error`."""
    reason = str(error).strip().partition("\n")[0].rstrip(".")[:_MAX_REASON_LENGTH]
    return InputError(
        f"{file_name} cannot be read as {format_name}: {reason}. "
        "The file may be corrupt or truncated. Export or copy it again."
    )


def create_empty_input_error(input_name: str) -> InputError:
    """Return the error for an input that has no rows or no columns."""
    return InputError(f"{input_name} is empty. Check that it was saved or exported completely.")


def create_read_error(path: object, error: OSError) -> InputError:
    """Return the error for a path that the operating system cannot open or read."""
    if isinstance(error, FileNotFoundError):
        return InputError(f"The file {str(path)!r} does not exist. Check its name and directory.")
    return InputError(f"{path} cannot be read: {error.strerror}. Specify a readable file.")
