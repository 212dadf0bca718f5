import base64
import io
import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

from kentroid import InputError, KMeans, steps
from kentroid.engine.initialization import INITIALIZERS
from kentroid.explorer import points as points_module
from kentroid.explorer.datasets import EXAMPLE_DATASETS
from kentroid.explorer.session import Session

MOVED_FLAG = 128


def send_action(session, action, **parameters):
    """Perform an action, and return the state as the page would parse it."""
    session.perform_action({"action": action, **parameters})
    return json.loads(json.dumps(session.build_state(), allow_nan=False))


def create_session_with_upload(**columns):
    session = Session()
    session.load_upload("upload.csv", pl.DataFrame(columns).write_csv().encode())
    return session


def decode_label_codes(state):
    return np.frombuffer(base64.b64decode(state["frame"]["labelCodes"]), np.uint8)


def compute_rand_score(session, source):
    groups = EXAMPLE_DATASETS[source].generate_groups()
    true_labels = [label for label, group in enumerate(groups) for _ in group]
    return adjusted_rand_score(true_labels, session.history.labels)


@pytest.mark.parametrize("init", INITIALIZERS)
def test_frames_match_the_engine_steps(init):
    session = Session(k=5, init=init, seed=2)
    expected_steps = list(steps(session.points.X, 5, init=init, random_state=2))
    state = send_action(session, "refresh")
    for step in expected_steps:
        frame = state["frame"]
        assert (frame["phase"], frame["isConverged"]) == (step.phase, step is expected_steps[-1])
        assert_array_equal(decode_label_codes(state) % MOVED_FLAG, step.labels + 1)
        assert_allclose(np.array([cluster["position"] for cluster in frame["clusters"]]) * [15, 10], step.centers)
        state = send_action(session, "step")
    assert state["frame"]["wcssHistory"][1:] == [step.inertia for step in expected_steps[1:]]


def test_steps_drags_and_searches_can_be_undone_and_redone():
    session = Session(k=4, init="random-partition")
    states = [
        send_action(session, "refresh"),
        send_action(session, "step"),
        send_action(session, "drag", cluster=1, position=[0, 1]),
    ]
    while not states[-1]["frame"]["isConverged"]:
        states.append(send_action(session, "step"))
    states.append(send_action(session, "search"))
    assert [send_action(session, "back") for _ in states] == [*states[-2::-1], states[0]]
    assert [send_action(session, "step") for _ in states[1:]] == states[1:]
    assert send_action(session, "reset") == states[0]
    assert send_action(session, "reseed") != states[0]


def test_drag_reassigns_points_and_the_run_continues_from_the_new_centers():
    session = Session()
    send_action(session, "finish")
    send_action(session, "back")
    initial_frame_index = session.history.frame_index
    for position in ([0.4, 0.4], [0.2, 0.9]):
        state = send_action(session, "drag", cluster=2, position=position)
    X = session.points.X
    centers = session.history.current_frame.centers
    assert state["frame"]["index"] == initial_frame_index + 1
    assert_allclose(centers[2], [3, 9])
    assert_array_equal(session.history.labels, ((X[:, None] - centers) ** 2).sum(axis=2).argmin(axis=1))
    assert f"{(decode_label_codes(state) >= MOVED_FLAG).sum()} points changed" in state["frame"]["caption"]
    send_action(session, "finish")
    assert_array_equal(session.history.labels, KMeans(3, init=centers, tol=0).fit(X).labels_)


def test_caption_reports_empty_cluster_relocation():
    session = Session(k=9)
    send_action(session, "drag", cluster=0, position=[1, 1])
    assert not decode_label_codes(send_action(session, "refresh")).any()
    assert send_action(session, "step")["frame"]["clusters"][0]["sizeText"] == "0"
    assert "Center 0 had no points" in send_action(session, "step")["frame"]["caption"]


def test_search_escapes_the_local_optimum_of_the_preset_initialization():
    session = Session()
    send_action(session, "setSource", source="bad-start")
    send_action(session, "finish")
    assert compute_rand_score(session, "bad-start") < 0.7
    assert "better optimum" in send_action(session, "search")["frame"]["caption"]
    assert compute_rand_score(session, "bad-start") == 1
    assert "no lower WCSS" in send_action(session, "search")["frame"]["caption"]
    assert send_action(session, "setK", k=6)["init"] == "random"
    assert send_action(session, "setInit", init="preset")["k"] == 4


@pytest.mark.parametrize(
    ("source", "is_recoverable"),
    [("groups", True), ("six", True), ("many", True), ("unequal", False), ("stretched", False), ("rings", False)],
)
def test_example_succeeds_or_fails_as_described_after_a_search(source, is_recoverable):
    session = Session()
    send_action(session, "setSource", source=source)
    send_action(session, "search")
    rand_score = compute_rand_score(session, source)
    assert rand_score > 0.9 if is_recoverable else rand_score < 0.4


def test_k_is_limited_to_the_number_of_drawn_points():
    session = Session()
    assert send_action(session, "setSource", source="blank")["frame"] is None
    assert send_action(session, "computeElbow")["elbow"] is None
    assert send_action(session, "draw", positions=[[0.2, 0.5]])["k"] == 1
    assert session.points.X.tolist() == [[3, 5]]
    assert send_action(session, "computeElbow")["elbow"]["k"] == 1
    state = send_action(session, "draw", positions=[[0.8, 0.5]] * 5, spray=True)
    assert (state["k"], state["points"]["countText"], state["elbow"]) == (3, "21 points", None)


def test_upload_plots_standardized_measurements_and_exports_every_row():
    rng = np.random.default_rng(0)
    true_labels = np.arange(60) % 2
    ages = (20 + 40 * true_labels + rng.normal(size=60)).tolist()
    incomes = rng.normal(5e4, 1e4, 60)
    session = create_session_with_upload(id=range(60), note=["=1+1"] * 60, age=[None, *ages[1:]], income=incomes)
    send_action(session, "setK", k=2)
    state = send_action(session, "search")
    assert state["points"]["axisNames"] == ["age", "income"]
    assert "Excluded: 1 row" in state["description"]
    exported = pl.read_csv(io.BytesIO(session.export_labeled_csv()))
    assert exported.columns == ["id", "note", "age", "income", "cluster", "distance"]
    assert exported.select("id", "note", "cluster", "distance").row(0) == (0, "'=1+1", None, None)
    assert adjusted_rand_score(true_labels[1:], exported["cluster"][1:]) == 1
    assert (exported["distance"] ** 2).sum() == pytest.approx(state["frame"]["wcssHistory"][-1])
    assert "age is stretched" in send_action(session, "setAxes", x="age", y="income", isScaled=False)["description"]
    send_action(session, "setSource", source="rings")
    assert send_action(session, "setSource", source="file")["points"]["isScaled"] is False


@pytest.mark.parametrize("is_scaled", [False, True])
@pytest.mark.parametrize(
    "columns",
    [
        {"a": [1.5], "b": [2.5]},
        {"a": [0.1] * 7, "b": [1e30] * 7},
        {"a": [0.1] * 4, "b": [1.5, 2, 8, 9]},
        {"a": [1e15, 1e15 + 1, 1e15 + 7], "b": [1e-9, 3e-9, 4e-9]},
        {"a": [-1e90, 0, 1e90], "b": [1.5, 2, 3]},
    ],
)
def test_constant_and_extreme_columns_are_within_the_plot_bounds(columns, is_scaled):
    session = create_session_with_upload(**columns)
    send_action(session, "setAxes", x="a", y="b", isScaled=is_scaled)
    send_action(session, "computeElbow")
    frame = send_action(session, "search")["frame"]
    center_positions = [cluster["position"] for cluster in frame["clusters"]]
    positions = np.vstack([session.points.to_positions(session.points.X), center_positions])
    assert frame["isConverged"]
    assert ((positions > 0) & (positions < 1)).all()


def test_all_rows_are_clustered_when_a_sample_is_plotted(monkeypatch):
    monkeypatch.setattr(points_module, "MAX_PLOTTED_COUNT", 50)
    session = Session()
    label_codes = decode_label_codes(send_action(session, "finish"))
    assert 46 <= len(label_codes) <= 50
    assert_array_equal(label_codes, session.history.labels[session.points.plotted_rows] + 1)
    assert pl.read_csv(io.BytesIO(session.export_labeled_csv()))["cluster"].count() == 300


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param(b"", "is empty", id="empty"),
        pytest.param(bytes(range(256)) * 9, "binary.*To pass options, run `kentroid explore FILE`", id="binary"),
        pytest.param(b"PK\x03\x04 truncated", "cannot be read", id="truncated workbook"),
        pytest.param(b"name,age\nAda,36\nAlan,41\n", "1 numeric column", id="one numeric column"),
        pytest.param(b"a,b\n1e300,1\n2,5\n", "too large", id="overflow"),
        pytest.param(b"a,b\n" + b"1,2\n" * 11, "11 rows, and the explorer's limit is 10", id="too many rows"),
    ],
)
def test_invalid_upload_raises_and_leaves_the_state_unchanged(content, message, monkeypatch):
    monkeypatch.setattr(points_module, "MAX_ROW_COUNT", 10)
    session = Session()
    previous_state = send_action(session, "step")
    with pytest.raises(InputError, match=message):
        session.load_upload("invalid.csv", content)
    assert send_action(session, "refresh") == previous_state


def test_column_name_that_resembles_an_option_does_not_add_the_options_hint():
    with pytest.raises(InputError, match="1 numeric column") as error_info:
        create_session_with_upload(**{"name --sheet": ["Ada", "Alan"], "age": [36, 41]})
    assert "To pass options" not in str(error_info.value)


@pytest.mark.parametrize(
    ("invalid_request", "message"),
    [
        ({"action": "_start_run"}, "must be one of"),
        ({"action": "setK", "k": 51}, "at most 50"),
        ({"action": "setK", "k": "3"}, "must be an integer"),
        ({"action": "setInit", "init": "preset"}, "must be one of"),
        ({"action": "setSource", "source": ["rings"]}, "must be one of"),
        ({"action": "drag", "cluster": 3, "position": [0, 0]}, "no center 3"),
        ({"action": "drag", "cluster": 0, "position": [float("nan"), 0]}, "finite numbers"),
        ({"action": "draw", "positions": "here"}, "finite numbers"),
        ({"action": "draw", "positions": [[0, 0]]}, "cannot be added to a file"),
        ({"action": "setAxes", "x": "a", "y": "word"}, "holds text"),
        ({"action": "setAxes", "x": "a", "y": "c"}, "no column 'c'"),
    ],
)
def test_invalid_request_raises_and_leaves_the_state_unchanged(invalid_request, message):
    session = create_session_with_upload(a=[1.5, 2, 8, 9], b=[3, 1, 4, 1], word=list("wxyz"))
    previous_state = send_action(session, "step")
    with pytest.raises(InputError, match=message):
        session.perform_action(invalid_request)
    assert send_action(session, "refresh") == previous_state
