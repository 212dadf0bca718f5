import threading

import pytest

from kentroid.explorer.server import ExplorerServer
from kentroid.explorer.session import Session


@pytest.fixture
def server():
    with ExplorerServer(Session()) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        yield server
        server.shutdown()
