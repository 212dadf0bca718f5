"""Commands on multi-file, out-of-core and Dask input, some in subprocesses with real resource limits."""

import json
import os
import signal
import socket
import subprocess
import sys

import numpy as np
import polars as pl
import psutil
import pytest
from support.batching import force_batching
from support.cli import run_cli
from support.customers import make_customers

requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces these limits.")


@pytest.fixture(autouse=True)
def temporary_directory(working_directory, monkeypatch):
    """Enlarge in.csv, and set TMPDIR to a directory that the test can examine."""
    make_customers(3000).write_csv("in.csv")
    directory = working_directory / "temporary"
    directory.mkdir()
    monkeypatch.setenv("TMPDIR", str(directory))
    return directory


def start_out_of_core_command(arguments, setup_code):
    """Start the command in a process that spills any table of more than 1,000 rows."""
    script = f"""
from kentroid.cli import main
from kentroid.table import store, table
table.MAX_SMALL_ROW_COUNT = 1000
store.MAX_BATCH_ROW_COUNT = 1000
store.UNCHECKED_BYTES = 0
store.RESERVED_BYTES = 10**15
{setup_code}
main()
"""
    command = [sys.executable, "-c", script, *arguments.split()]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def list_created_paths(directory):
    paths = (path for path in directory.rglob("*") if path.name not in ("in.csv", "temporary"))
    return sorted(str(path.relative_to(directory)) for path in paths)


def test_every_command_gives_the_same_result_in_memory_and_out_of_core(monkeypatch):
    commands = [
        "cluster in.csv -k 3 --json --save m.json -o out.csv",
        "predict m.json in.csv --json -o predicted.csv",
        "elbow in.csv -k 4 --json",
        "inspect in.csv --json --columns age,income",
    ]

    def run_commands(batch_row_count, *, on_disk):
        force_batching(monkeypatch, batch_row_count, on_disk=on_disk)
        outputs = [run_cli(arguments).stdout for arguments in commands]
        assert pl.read_csv("out.csv")["cluster"].equals(pl.read_csv("predicted.csv")["cluster"])
        return outputs

    in_memory_outputs = run_commands(3000, on_disk=False)
    out_of_core_outputs = run_commands(700, on_disk=True)
    for in_memory, out_of_core in zip(in_memory_outputs, out_of_core_outputs, strict=True):
        assert json.loads(out_of_core) == json.loads(in_memory, parse_float=lambda text: pytest.approx(float(text)))


def test_multiple_file_arguments_form_one_table():
    make_customers(100).write_csv("more.csv")
    assert json.loads(run_cli("inspect in.csv more.csv --json").stdout)["rows"] == 3100
    assert "is the input" in run_cli("cluster *.csv -o more.csv", expected_exit_code=2).stderr


@requires_linux
def test_file_larger_than_the_address_space_limit_is_read():
    # The file is sparse, so its zeros use no disk space.
    array = np.lib.format.open_memmap("in.npy", "w+", np.longdouble, (7_500_000, 8))
    array[-1] = 1
    del array
    command = f"ulimit -v 900000; exec {sys.executable} -m kentroid inspect in.npy --columns 1 --json"
    inspection = json.loads(subprocess.check_output(command, shell=True, env=os.environ | {"OMP_NUM_THREADS": "2"}))
    assert inspection["rows"] == 7_500_000
    assert inspection["columns"][0]["max"] == 1


@requires_linux
@pytest.mark.parametrize(
    ("setup_code", "expected_text"),
    [("", "Cannot write the spill file in"), ("store.RESERVED_BYTES = 0", "out.csv cannot be written")],
)
def test_full_disk_is_reported_and_leaves_no_files(working_directory, setup_code, expected_text):
    setup_code += "\nimport resource; resource.setrlimit(resource.RLIMIT_FSIZE, (10**5, 10**5))"
    process = start_out_of_core_command("cluster in.csv -k 3 -o out.csv", setup_code)
    _, stderr = process.communicate()
    assert expected_text in stderr
    assert process.returncode == 2
    assert list_created_paths(working_directory) == []


@requires_linux
def test_local_dask_cluster_is_private_and_sigint_leaves_no_files_or_processes(working_directory, temporary_directory):
    pytest.importorskip("distributed")
    setup_code = """
import time
from kentroid.io import write
def print_address_and_block(file, table, *args, **kwargs):
    print(table.store.client.scheduler.address, flush=True)
    time.sleep(99)
write.write_csv = print_address_and_block
"""
    process = start_out_of_core_command("cluster in.csv -k 3 --scheduler local -o out.csv", setup_code)
    try:
        assert process.stdout.readline().startswith("tls://127.0.0.1:")
        parent = psutil.Process(process.pid)
        children = parent.children(recursive=True)
        connections = [connection for member in (parent, *children) for connection in member.net_connections()]
        assert {connection.laddr.ip for connection in connections} == {"127.0.0.1"}
        assert all(path.stat().st_mode & 0o077 == 0 for path in temporary_directory.iterdir())
        assert any(name.startswith(".kentroid") for name in list_created_paths(working_directory))
    finally:
        process.send_signal(signal.SIGINT)
    _, stderr = process.communicate()
    assert "Traceback" not in stderr
    assert process.returncode == 130
    assert list_created_paths(working_directory) == []
    _, running_children = psutil.wait_procs(children, timeout=10)
    assert not running_children


def test_unreachable_scheduler_error_names_the_address(monkeypatch, working_directory):
    pytest.importorskip("distributed")
    monkeypatch.setattr("kentroid.runtime.dask_client.CONNECT_TIMEOUT_SECONDS", 0.3)
    with socket.socket() as reserved_socket:  # Bound but not listening, so no other server can have the port.
        reserved_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved_socket.getsockname()[1]}"
        result = run_cli(f"cluster in.csv --scheduler {address} -o out.csv", expected_exit_code=2)
    assert f"could be reached at {address}" in result.stderr
    assert list_created_paths(working_directory) == []


def test_missing_dask_extra_error_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert 'pip install ".[dask]"' in run_cli("cluster in.csv --scheduler local", expected_exit_code=2).stderr
