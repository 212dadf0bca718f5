import pytest

from kentroid.runtime.shared_context import share_between_threads


def test_first_block_enters_and_last_block_exits():
    events = []

    @share_between_threads
    def record_events():
        events.append("enter")
        yield
        events.append("exit")

    first_block = record_events()
    first_block.__enter__()
    with record_events():
        first_block.__exit__(None, None, None)
        assert events == ["enter"]
    with pytest.raises(ZeroDivisionError), record_events():
        divmod(1, 0)
    assert events == ["enter", "exit"] * 2
