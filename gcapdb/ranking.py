"""The one result type of every method and query, and any result as JSON."""

import base64
import html
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import asdict, dataclass, field, fields, is_dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np

from gcapdb.images import Box

if TYPE_CHECKING:
    import pandas as pd


class Scored(NamedTuple):
    id: str
    score: float


@dataclass(frozen=True)
class Place:
    """Where a ranked image or region can be seen."""

    image: str
    box: Box | None = None
    second: float | None = None  # of the frame that matches, in a clip


@dataclass(frozen=True, repr=False)
class Ranking(Sequence[Scored]):
    """(id, score) pairs, best first.

    `image` is what was captioned, if anything was. `places` locates ranked images and regions.
    Among suggestions, the scores of the `uncalibrated` ids only rank, and are no probabilities.
    """

    entries: tuple[Scored, ...]
    image: str | None = None
    places: dict[str, Place] = field(default_factory=dict, compare=False)
    _thumbnail: Callable[[Place], bytes | None] | None = field(default=None, compare=False)
    uncalibrated: frozenset[str] = frozenset()
    reason: str | None = None  # why there is nothing to suggest

    @property
    def ids(self) -> list[str]:
        return [entry.id for entry in self]

    @property
    def scores(self) -> list[float]:
        return [entry.score for entry in self]

    def to_pandas(self) -> "pd.DataFrame":
        import pandas as pd

        frame = pd.DataFrame({"id": self.ids, "score": self.scores})
        if self.places:
            frame = frame.join(pd.DataFrame([asdict(self.places[id_]) for id_ in self.ids]))
            frame = frame.drop(columns="second") if frame.second.isna().all() else frame
        return frame

    def __len__(self) -> int:
        return len(self.entries)

    def __iter__(self) -> Iterator[Scored]:
        return iter(self.entries)

    @overload
    def __getitem__(self, index: int) -> Scored: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Scored]: ...
    def __getitem__(self, index: int | slice) -> Scored | Sequence[Scored]:
        return self.entries[index]

    def __repr__(self) -> str:
        return f"Ranking({', '.join(f'{id_!r}: {score:.3g}' for id_, score in self)})"

    def _repr_html_(self) -> str:
        """For a notebook: each id and score, under its picture if it has one."""
        cells = []
        for id_, score in self:
            picture = self._thumbnail(self.places[id_]) if self._thumbnail and self.places else None
            data = base64.b64encode(picture or b"").decode()
            image = f'<img src="data:image/jpeg;base64,{data}" alt=""><br>' if picture else ""
            cells.append(f"<div>{image}<b>{html.escape(id_)}</b><br>{score:.3g}</div>")
        return f'<div style="display:flex;flex-wrap:wrap;gap:1em">{"".join(cells)}</div>'


def to_json(result: object) -> str:
    """Any result of the client as JSON, in which records are objects with their public fields."""
    return json.dumps(_plain(result), default=str)


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        value = {x.name: getattr(value, x.name) for x in fields(value) if x.name[0] != "_"}
    elif isinstance(value, Scored):
        value = value._asdict()
    elif isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping) and not any(isinstance(key, tuple) for key in value):
        return {str(key): _plain(inner) for key, inner in value.items()}
    if isinstance(value, Mapping):  # of decisions, by image and term
        return [[*key, inner] for key, inner in value.items()]
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return list(map(_plain, sorted(value) if isinstance(value, Set) else value))
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value.hex() if isinstance(value, bytes) else value


def best(scores: np.ndarray, top: int) -> np.ndarray:
    """The positions of the `top` highest scores above zero; ties go to the lower position."""
    candidates = np.flatnonzero(scores > 0)
    if 0 < top < len(candidates):
        found = scores[candidates]
        candidates = candidates[found >= np.partition(found, -top)[-top]]
    return candidates[np.argsort(-scores[candidates], kind="stable")][:top]


def rank(names: Sequence[str], scores: np.ndarray, top: int, image: str | None = None) -> Ranking:
    chosen = best(scores, top)
    entries = map(Scored, [names[at] for at in chosen.tolist()], scores[chosen].tolist())
    return Ranking(tuple(entries), image)
