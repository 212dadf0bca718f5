import json
import queue
import signal
import subprocess
import sys
import tempfile
import webbrowser
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import quote, urlsplit

import pytest
from typer.testing import CliRunner

from kentroid.cli.app import app
from kentroid.explorer.session import MAX_UPLOAD_BYTES

STEP_BODY = b'{"action": "step"}'
CSV_CONTENT = b"a,b,c\n1.5,2,7\n3,4,1\n9,1,5\n"


def send_request(url, body=None, **headers):
    """Send a GET or, with `body`, a POST with the page's Origin. A header whose value is None is omitted."""
    host = urlsplit(url).netloc
    if body is not None:
        headers.setdefault("Origin", f"http://{host}")
    headers = {name.replace("_", "-"): value for name, value in headers.items() if value is not None}
    with closing(HTTPConnection(host, timeout=60)) as connection:
        connection.request("GET" if body is None else "POST", url.partition(host)[2], body, headers)
        response = connection.getresponse()
        response.body = response.read()
        return response


def fetch_state(url, body):
    return json.loads(send_request(url, body).body)


def test_server_binds_to_loopback_and_sets_content_security_policy(server):
    response = send_request(server.url)
    assert server.server_address[0] == "127.0.0.1"
    assert response.status == 200
    assert "default-src 'self'" in response.headers["Content-Security-Policy"]
    assert send_request(server.url.rstrip("/")).headers["Location"] == f"/{server.token}/"


@pytest.mark.parametrize("invalid_token", ["", "x" * 32, "%C3%A9"])
def test_requests_with_an_invalid_token_are_rejected(server, invalid_token):
    url = server.url.replace(server.token, invalid_token)
    responses = [
        send_request(url),
        send_request(url[:-1]),
        send_request(url + "main.js"),
        send_request(url + "action", STEP_BODY),
        send_request(url + "labels", b""),
    ]
    assert {response.status for response in responses} == {403}
    assert not any(server.token in f"{response.headers}{response.body}" for response in responses)
    assert server.session.history.frame_index == 0


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.example"},
        {"Host": "other.example:PORT", "Origin": "http://other.example:PORT"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
)
def test_foreign_host_or_origin_header_is_rejected_despite_a_valid_token(server, headers):
    headers = {name: value.replace("PORT", str(server.server_port)) for name, value in headers.items()}
    assert send_request(server.url, **headers).status == 403
    assert send_request(server.url + "action", STEP_BODY, **headers).status == 403
    assert server.session.history.frame_index == 0


def test_only_a_same_origin_post_changes_the_state(server):
    assert send_request(server.url + "action", STEP_BODY, Origin=None).status == 403
    assert send_request(server.url + "action").status == 404
    assert fetch_state(server.url + "action", STEP_BODY)["frame"]["index"] == 1


@pytest.mark.parametrize("path", ["../server.py", "%2e%2e/server.py", "page/main.js", "/main.js", "server.py"])
def test_only_page_assets_are_served(server, path):
    assert send_request(server.url + path).status == 404


def test_browser_url_has_a_one_time_token(server, monkeypatch):
    opened_urls = queue.Queue()
    monkeypatch.setattr(webbrowser, "open", opened_urls.put)
    server.open_browser()
    url = opened_urls.get(timeout=10)
    assert server.token not in url
    assert send_request(url).headers["Location"] == f"/{server.token}/"
    assert send_request(url).status == 403


@pytest.mark.parametrize(
    ("path", "body", "content_length", "expected_status"),
    [
        pytest.param("upload?big.csv", b"", str(MAX_UPLOAD_BYTES + 1), 413, id="oversized upload"),
        pytest.param("upload?big.csv", b"", "9" * 5000, 413, id="length with 5000 digits"),
        pytest.param("upload?big.csv", b"", "-1", 411, id="negative length"),
        pytest.param("action", b"", "2000000", 413, id="oversized action"),
        pytest.param("action", b"[1]", None, 400, id="JSON array"),
        pytest.param("action", b"[" * 100_000, None, 400, id="deeply nested JSON"),
    ],
)
def test_server_rejects_invalid_request_and_keeps_serving(server, path, body, content_length, expected_status):
    assert send_request(server.url + path, body, Content_Length=content_length).status == expected_status
    assert send_request(server.url + "action", STEP_BODY).status == 200


@pytest.mark.parametrize("file_name", ["../kept.csv", "..", "", "-", "a\0b", pytest.param("x" * 999, id="long")])
def test_upload_leaves_no_file_for_any_file_name(server, file_name, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    state = fetch_state(f"{server.url}upload?{quote(file_name)}", CSV_CONTENT)
    assert (state["error"], state["points"]["columns"]) == (None, ["a", "b", "c"])
    assert not list(tmp_path.iterdir())


def test_error_in_the_state_spells_parameters_as_command_line_options(server):
    state = fetch_state(server.url + "upload?binary.csv", bytes(range(256)) * 9)
    assert "--encoding" in state["error"]


def test_points_are_omitted_if_the_client_has_the_current_version(server):
    first_state = fetch_state(server.url + "action", STEP_BODY)
    second_state = fetch_state(server.url + "action", json.dumps({"action": "step", "version": first_state["version"]}))
    assert "points" in first_state
    assert "points" not in second_state


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_explore_command_serves_its_file_until_interrupted(tmp_path):
    (tmp_path / "in.csv").write_bytes(CSV_CONTENT)
    command = [sys.executable, "-m", "kentroid", "explore", "in.csv", "--columns", "c,a", "-k", "2", "--no-browser"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            state = fetch_state(process.stdout.readline().strip() + "action", STEP_BODY)
        finally:
            process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=30)[1]
    assert (state["points"]["axisNames"], state["k"], process.returncode) == (["c", "a"], 2, 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.csv", "does not exist"),
        ("in.csv --columns a", "two columns, not 1"),
        ("--columns a,b", "Name the file"),
        ("in.csv --scale minmax", "must be one of"),
        ("-k 51", "at most 50"),
        ("--port PORT", "another --port"),
    ],
)
def test_explore_command_rejects_invalid_arguments(server, arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.csv").write_bytes(CSV_CONTENT)
    arguments = arguments.replace("PORT", str(server.server_port)).split()
    result = CliRunner().invoke(app, ["explore", "--no-browser", *arguments])
    assert result.exit_code == 2
    assert message in result.stderr
