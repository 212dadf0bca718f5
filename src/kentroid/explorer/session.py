"""The state of one explorer, and the actions that the page can request. A failed request leaves the state unchanged."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl

from kentroid.core.errors import InputError
from kentroid.core.messages import Parameter
from kentroid.core.settings import check_choice, check_integer
from kentroid.core.types import FloatArray
from kentroid.engine.initialization import INITIALIZERS
from kentroid.explorer.datasets import EXAMPLE_DATASETS
from kentroid.explorer.history import History
from kentroid.explorer.points import PointSet
from kentroid.explorer.view_model import serialize_frame, serialize_k_selection, serialize_points
from kentroid.io.read import read_table
from kentroid.io.write import write_labeled_table
from kentroid.preprocessing.options import PreprocessingOptions
lazy from kentroid.api.choose_k import choose_k

MAX_CLUSTER_COUNT = 50
MAX_UPLOAD_BYTES = 100_000_000
_FILE_SOURCE = "file"  # the source that is not a key of `EXAMPLE_DATASETS`
_DEFAULT_SOURCE = "groups"
_PRESET_INIT = "preset"  # the initialization that is not a key of `INITIALIZERS`

_SPRAY_POINT_COUNT = 4  # for each position of a stroke
_SPRAY_STD = np.array([0.02, 0.03])  # as fractions of the plot's width and height


@dataclass(frozen=True, slots=True, kw_only=True)
class RunSettings:
    """The user's selections. A run has fewer than `k` clusters while there are fewer than `k` points."""

    source: str
    k: int
    init: str
    seed: int

    @property
    def preset_centers(self) -> FloatArray | None:
        """The initialization that belongs to the source, if it has one."""
        return EXAMPLE_DATASETS[self.source].preset_centers if self.source in EXAMPLE_DATASETS else None

    def drop_preset(self) -> RunSettings:
        """Replace a preset initialization, which is valid only for its own points and k, with a random one."""
        return replace(self, init="random") if self.init == _PRESET_INIT else self


class Session:
    """The state behind one explorer page. It is not thread-safe.

    Attributes
    ----------
    settings : RunSettings
    points : PointSet
    history : History or None
        The current run. It is None while there are no points.
    """

    settings: RunSettings
    points: PointSet
    history: History | None

    def __init__(self, file_points: PointSet | None = None, k: int = 3, init: str = "k-means++", seed: int = 0) -> None:
        self._file_points = file_points
        self._points_version = 0
        self._elbow: dict[str, Any] | None = None
        source = _DEFAULT_SOURCE if file_points is None else _FILE_SOURCE
        points = file_points or PointSet.from_example(EXAMPLE_DATASETS[source])
        self._start_run(RunSettings(source=source, k=k, init=init, seed=seed), points)

    def perform_action(self, request: dict[str, Any]) -> None:
        """Perform `request["action"]`. The other keys of `request` are its arguments, which are not yet validated."""
        actions: dict[str, Callable[[], object]] = {
            "refresh": lambda: None,
            "step": lambda: self._require_history().step_forward(),
            "back": lambda: self._require_history().step_back(),
            "finish": lambda: self._require_history().run_to_convergence(),
            "search": lambda: self._require_history().run_search(),
            "reset": lambda: self._start_run(self.settings),
            "reseed": lambda: self._start_run(replace(self.settings.drop_preset(), seed=self.settings.seed + 1)),
            "setK": lambda: self._start_run(replace(self.settings.drop_preset(), k=request.get("k", 0))),
            "setInit": lambda: self._set_init(request.get("init", "")),
            "setSource": lambda: self._set_source(request.get("source", "")),
            "setAxes": lambda: self._set_axes(request.get("x"), request.get("y"), bool(request.get("isScaled"))),
            "drag": lambda: self._drag_center(request.get("cluster"), _parse_positions([request.get("position")])[0]),
            "draw": lambda: self._draw_points(_parse_positions(request.get("positions")), bool(request.get("spray"))),
            "computeElbow": self._compute_elbow,
        }
        check_choice("action", request.get("action"), actions)
        actions[request["action"]]()

    def build_state(self, client_version: object = None) -> dict[str, Any]:
        """Return the view model. The points are omitted if `client_version` shows that the page already has them."""
        settings = self.settings
        history = self.history
        if settings.source == _FILE_SOURCE:
            description = " ".join(self.points.list_plot_notes())
        else:
            description = EXAMPLE_DATASETS[settings.source].description
        state = {
            "version": self._points_version,
            "source": settings.source,
            "description": description,
            "k": history.k if history else settings.k,
            "maxK": min(MAX_CLUSTER_COUNT, len(self.points.X) or MAX_CLUSTER_COUNT),
            "init": settings.init,
            "hasPresetInit": settings.preset_centers is not None,
            "frame": serialize_frame(history, self.points) if history else None,
            "elbow": self._elbow,
        }
        if client_version != self._points_version:
            state["points"] = serialize_points(self.points)
            state["sources"] = self._list_sources()
            state["maxUploadBytes"] = MAX_UPLOAD_BYTES
        return state

    def load_upload(self, file_name: str, content: bytes) -> None:
        """Explore an uploaded table. It is on disk, under a sanitized `file_name`, only while it is read."""
        file_name = re.sub(r"[^\w .()-]", "_", file_name)[-60:].strip(" .") or "upload"
        with TemporaryDirectory(ignore_cleanup_errors=True) as directory:
            path = Path(directory, file_name)
            path.write_bytes(content)
            try:
                points = PointSet.from_table(read_table(path), PreprocessingOptions())
            except InputError as error:
                if error.message.parameters:  # The page has no controls for the read options.
                    raise InputError(t"{error} To pass options, run `kentroid explore FILE`.") from error
                raise
        self._start_run(replace(self.settings.drop_preset(), source=_FILE_SOURCE), points)

    def export_labeled_csv(self) -> bytes:
        """Return every row and column as CSV, with the cluster and distance in the displayed frame."""
        history = self._require_history()
        points = self.points
        if not history.has_labels:
            raise InputError("No point is assigned to a cluster yet. Run one step first.")
        labels = np.full(len(points.values), -1)
        labels[points.is_complete] = history.labels
        distances = np.full(len(points.values), np.nan)
        distances[points.is_complete] = np.linalg.norm(points.X - history.current_frame.centers[history.labels], axis=1)
        table = points.table or read_table(pl.DataFrame(points.values, list(points.axis_names), orient="row"))
        with TemporaryDirectory() as directory:
            path = Path(directory, "labels.csv")
            write_labeled_table(table, labels, distances, path)
            return path.read_bytes()

    def _start_run(self, settings: RunSettings, new_points: PointSet | None = None) -> None:
        """Validate `settings` and start a run, on `new_points` or else the current ones."""
        check_integer("k", settings.k)
        if settings.k > MAX_CLUSTER_COUNT:
            raise InputError(
                t"{Parameter('k')} must be at most {MAX_CLUSTER_COUNT} in the explorer, not {settings.k:,}."
            )
        initializations: dict[str, str | FloatArray] = {name: name for name in INITIALIZERS}
        if settings.preset_centers is not None:
            initializations[_PRESET_INIT] = settings.preset_centers
        check_choice("init", settings.init, initializations)
        X = (new_points or self.points).X
        init = initializations[settings.init]
        self.history = History(X, min(settings.k, len(X)), init, settings.seed) if len(X) else None
        self.settings = settings
        if new_points is not None:
            self.points = new_points
            self._points_version += 1
            self._elbow = None
            if settings.source == _FILE_SOURCE:
                self._file_points = new_points

    def _require_history(self) -> History:
        if self.history is None:
            raise InputError("There are no points yet. Draw some, or select another dataset.")
        return self.history

    def _list_sources(self) -> list[dict[str, str]]:
        sources = [
            {"name": name, "title": example.title, "category": example.category}
            for name, example in EXAMPLE_DATASETS.items()
        ]
        if self._file_points is not None:
            sources.append({"name": _FILE_SOURCE, "title": self._file_points.name, "category": "Your file"})
        return sources

    def _set_init(self, init: str) -> None:
        settings = replace(self.settings, init=init)
        if init == _PRESET_INIT and settings.preset_centers is not None:
            settings = replace(settings, k=len(settings.preset_centers))
        self._start_run(settings)

    def _set_source(self, source: str) -> None:
        settings = replace(self.settings.drop_preset(), source=source)
        if source == _FILE_SOURCE and self._file_points is not None:
            self._start_run(settings, self._file_points)
            return
        check_choice("source", source, EXAMPLE_DATASETS)
        example = EXAMPLE_DATASETS[source]
        init = settings.init if example.preset_centers is None else _PRESET_INIT
        self._start_run(replace(settings, k=example.k, init=init), PointSet.from_example(example))

    def _set_axes(self, x_name: object, y_name: object, is_scaled: bool) -> None:
        self._start_run(self.settings, self.points.select_axes([str(x_name), str(y_name)], is_scaled=is_scaled))

    def _drag_center(self, cluster_index: object, position: FloatArray) -> None:
        history = self._require_history()
        if not isinstance(cluster_index, int) or not 0 <= cluster_index < history.k:
            raise InputError(f"There is no center {cluster_index!r}. The indices are from 0 to {history.k - 1}.")
        history.drag_center(int(cluster_index), self.points.to_coordinates(position))

    def _draw_points(self, positions: FloatArray, spray: bool) -> None:
        """Add a point at each position or, if `spray`, several random points around it."""
        if spray:
            rng = np.random.default_rng(self._points_version)
            positions = rng.normal(np.repeat(positions, _SPRAY_POINT_COUNT, axis=0), _SPRAY_STD)
            positions = positions[((positions > 0) & (positions < 1)).all(axis=1)]
        self._start_run(self.settings, self.points.add_points(positions))

    def _compute_elbow(self) -> None:
        if self._elbow is None and self.history is not None:
            self._elbow = serialize_k_selection(choose_k(self.points.X, random_state=0))


def _parse_positions(value: Any) -> FloatArray:
    """Validate a JSON list of positions, and clip them to the plot."""
    try:
        positions = np.array(value, np.float64).reshape(-1, 2)
    except TypeError, ValueError, OverflowError:
        positions = np.empty((0, 2))
    if not len(positions) or not np.isfinite(positions).all():
        raise InputError("A position must be two finite numbers: fractions of the plot's width and height.")
    return positions.clip(0, 1)
