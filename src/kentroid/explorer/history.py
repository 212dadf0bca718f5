"""A run of Lloyd's algorithm with undo and redo, which the user can interrupt by dragging a center or searching."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
lazy from scipy.optimize import linear_sum_assignment

from kentroid.backends.cpu.dataset import CpuDataset
from kentroid.core.settings import FitSettings
from kentroid.core.types import FloatArray
from kentroid.engine.fit import fit_centers
from kentroid.engine.steps import Snapshot, steps
from kentroid.explorer import captions

type Phase = Literal["start", "assign", "update", "drag", "search"]


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Frame:
    """The state after one step. Labels are delta-encoded, so that a long run on many points fits in memory."""

    phase: Phase
    centers: FloatArray  # (k, 2)
    inertia: float
    moved_rows: NDArray[np.int32]  # the rows whose label differs from the previous frame's
    label_deltas: NDArray[np.int8]  # the differences for those rows
    caption: str
    is_converged: bool  # no step follows
    dragged_cluster: int | None


class History:
    """The frames of one run, and a cursor into them.

    Attributes
    ----------
    frames : list of Frame
        All frames. Those after `frame_index` were undone, and can be redone.
    frame_index : int
        The index of the displayed frame.
    labels : ndarray of shape (point_count,)
        The labels of the displayed frame. They are -1 before the first assignment.
    """

    def __init__(self, X: FloatArray, k: int, init: str | FloatArray, seed: int) -> None:
        self.X = X
        self.k = k
        self.frames: list[Frame] = []
        self.frame_index = -1
        self.labels = np.full(len(X), -1, np.int8)
        self._seed = seed
        self._snapshots = steps(X, k, init=init, random_state=seed)
        self._next_snapshot: Snapshot | None = None
        self._append_frame("start", next(self._snapshots), caption=captions.describe_initialization(init, k))

    @property
    def current_frame(self) -> Frame:
        return self.frames[self.frame_index]

    @property
    def has_labels(self) -> bool:
        return bool(self.labels[0] >= 0)

    def step_forward(self) -> None:
        if self.frame_index + 1 < len(self.frames):
            self._apply_next_frame()
        elif self._next_snapshot is not None:
            self._append_frame(self._next_snapshot.phase, self._next_snapshot)

    def step_back(self) -> None:
        if self.frame_index > 0:
            self.labels[self.current_frame.moved_rows] -= self.current_frame.label_deltas
            self.frame_index -= 1

    def run_to_convergence(self) -> None:
        while not self.current_frame.is_converged:
            self.step_forward()

    def drag_center(self, cluster_index: int, coordinates: FloatArray) -> None:
        """Move one center. Consecutive moves of the same center are merged into one frame."""
        centers = self.current_frame.centers.copy()
        centers[cluster_index] = coordinates
        if self.current_frame.dragged_cluster == cluster_index:
            self.step_back()
        self._append_frame("drag", self._restart_from(centers), dragged_cluster=cluster_index)

    def run_search(self) -> None:
        """Run Lloyd's algorithm to convergence, then search for centers with a lower inertia."""
        self.run_to_convergence()
        converged_frame = self.current_frame
        centers = converged_frame.centers
        inertia = converged_frame.inertia
        with CpuDataset(self.X) as dataset:
            settings = FitSettings(n_clusters=self.k, init=centers, max_iter=10_000, tol=0, search="thorough")
            result = fit_centers(dataset, settings, self._seed + self.frame_index)
        if result.inertia < inertia * (1 - 1e-9):
            # Match the new centers to the previous ones, so that each cluster keeps its index and color.
            squared_distances = ((centers[:, None] - result.centers) ** 2).sum(axis=2)
            centers = result.centers[linear_sum_assignment(squared_distances)[1]]
            inertia = result.inertia
        caption = captions.describe_search(converged_frame.inertia, inertia)
        self._append_frame("search", self._restart_from(centers), caption=caption)

    def _restart_from(self, centers: FloatArray) -> Snapshot:
        """Restart from `centers`, and return the first snapshot to show. Labeled points are reassigned immediately."""
        self._snapshots = steps(self.X, self.k, init=centers)
        initial_snapshot = next(self._snapshots)
        return next(self._snapshots) if self.has_labels else initial_snapshot

    def _append_frame(
        self, phase: Phase, snapshot: Snapshot, *, caption: str = "", dragged_cluster: int | None = None
    ) -> None:
        """Replace the undone frames with one for `snapshot`, and display it."""
        self._next_snapshot = next(self._snapshots, None)  # The lookahead tells whether this frame is the last.
        is_converged = self._next_snapshot is None
        moved_rows = np.flatnonzero(snapshot.labels != self.labels).astype(np.int32)
        new_labels = snapshot.labels[moved_rows]
        if dragged_cluster is not None:
            caption = captions.describe_drag(dragged_cluster, len(moved_rows) if self.has_labels else None)
        elif phase == "assign":
            is_first = not self.has_labels
            caption = captions.describe_assignment(len(moved_rows), is_first=is_first, is_converged=is_converged)
        elif phase == "update":
            # An update changes a label only when it relocates an empty cluster to that row.
            caption = captions.describe_update(self.current_frame.inertia, snapshot.inertia, new_labels.tolist())
        frame = Frame(
            phase=phase,
            centers=snapshot.centers,
            inertia=snapshot.inertia,
            moved_rows=moved_rows,
            label_deltas=(new_labels - self.labels[moved_rows]).astype(np.int8),
            caption=caption,
            is_converged=is_converged,
            dragged_cluster=dragged_cluster,
        )
        self.frames[self.frame_index + 1 :] = [frame]
        self._apply_next_frame()

    def _apply_next_frame(self) -> None:
        self.frame_index += 1
        self.labels[self.current_frame.moved_rows] += self.current_frame.label_deltas
