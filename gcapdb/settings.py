"""A collection's settings, which it keeps when the defaults change."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from numbers import Real
from typing import Any, Literal

import numpy as np

from gcapdb.errors import InputError, require_one_of
from gcapdb.images import BLOB, FACETS, REGION, SCENE

MOST_LINKS = 1_000

Similarity = Callable[[np.ndarray, np.ndarray], float]  # of two vectors; higher is more alike


def _require(holds: bool, what: str) -> None:
    if not holds:
        raise InputError(f"the settings need {what}")


def _drop_numpy_types(settings: object) -> None:
    """A sweep gives numpy's numbers, which JSON cannot hold."""
    numbers = {name: x.item() for name, x in vars(settings).items() if isinstance(x, np.generic)}
    vars(settings).update(numbers)


@dataclass(frozen=True)
class Modality:
    """How the vectors of one space are scaled and linked. The defaults are the paper's.

    A link weighs `link_weight · exp(-sharpness · (d² - d₁²))`, where d is its length and d₁ that
    of the same region's shortest link.
    """

    k: int = 3  # links from each region
    weight: float = 1.0  # of the edge between an image and each of its regions
    link_weight: float = 1.0
    sharpness: float = 0.0
    metric: Literal["euclidean", "cosine"] | Similarity = "euclidean"
    scaling: Literal["none", "zscore", "whiten"] = "zscore"
    dimensions: int = 128  # the most that whitening keeps
    guidance: float = 0.0  # the weight of what the tags teach the metric; for cosine only

    def __post_init__(self) -> None:
        _drop_numpy_types(self)
        _require(isinstance(self.k, int) and 1 <= self.k <= MOST_LINKS, f"k from 1 to {MOST_LINKS}")
        numbers = self.weight, self.link_weight, self.sharpness, self.dimensions, self.guidance
        _require(all(isinstance(x, Real) for x in numbers), "numbers for a modality's weights")
        _require(self.dimensions >= 1, "at least one dimension")
        _require(all(0 < x < math.inf for x in (self.weight, self.link_weight)), "weights above 0")
        _require(self.sharpness >= 0 and self.guidance >= 0, "sharpness and guidance of 0 or more")
        if callable(self.metric):  # which expects the vectors as the user has them
            vars(self).update(scaling="none", guidance=0.0)
        else:
            _require(self.metric in ("euclidean", "cosine"), "the metric 'euclidean' or 'cosine'")
        _require(
            self.scaling in ("none", "zscore", "whiten"), "scaling 'none', 'zscore' or 'whiten'"
        )
        _require(self.metric == "cosine" or not self.guidance, "the cosine metric for guidance")


Modalities = Mapping[str, Modality | Mapping[str, Any]]  # a whole Modality, or the fields to change


@dataclass(frozen=True)
class Features:
    """All that the vectors of image files depend on."""

    name: str
    patches: int | None = None  # the input size
    regions: int | None = None
    precision: str | None = None  # "int8", or "fp32" if the model was first used on a GPU
    weights: str | None = None  # SHA-256, known once the model has been used

    @property
    def joint(self) -> int:
        """How many of a scene's first numbers lie in a text model's space."""
        return 768 if self.name == "siglip2" and self.weights else 0


@dataclass(frozen=True)
class Settings:
    preset: str
    features: Features
    restart: float
    rarity: float = 0.0  # term scores are divided by (images with the term) ** rarity
    small_core: int = 1  # with fewer tagged images, scaling is fitted on the untagged too
    dtype: str = "<f4"  # of stored vectors
    modalities: Mapping[str, Modality] = field(default_factory=dict)
    other: Modality = Modality()  # for a modality that is not named above
    lengths: Mapping[str, int] = field(default_factory=dict)  # of each modality's vectors
    ignore: Sequence[str] = ()  # patterns of tags that sources may not give
    # For each list, the kind, name and column of the attributes that were last taken from it.
    columns: Mapping[str, Sequence[Sequence[str]]] = field(default_factory=dict)
    facet_queries: Mapping[str, str] = field(default_factory=dict)  # the Cypher that gives each
    root: str | None = None  # the folder that image ids are relative to
    manager: str = "default"  # the photo manager that keywords are written for
    regression: int = 0  # the nearest images among which a query's links are weighed by regression
    names: float = 0.0  # the weight of terms' names beside the vote, with many images tagged
    # How attributes are weighed. Only "learned" also finds blanket terms and events.
    attributes: Literal["none", "equal", "learned"] = "none"
    weights: Mapping[str, float] = field(default_factory=dict)  # the user's, by attribute

    def __post_init__(self) -> None:
        _drop_numpy_types(self)
        _require(
            isinstance(self.restart, Real) and 0.01 <= self.restart < 1,
            "a restart probability of at least 0.01 and under 1",
        )
        weights = self.weights.values()
        _require(all(isinstance(x, Real) and 0 <= x <= 1 for x in weights), "weights from 0 to 1")

    def modality(self, name: str) -> Modality:
        return self.modalities.get(name, Modality() if name == BLOB else self.other)

    def with_k(self, k: int) -> "Settings":
        modalities = {name: replace(old, k=k) for name, old in self.modalities.items()}
        return replace(self, modalities=modalities, other=replace(self.other, k=k))

    def to_json(self) -> str:
        named = not any(callable(each.metric) for each in self.modalities.values())
        _require(named, "a metric's name, since a collection stores no function. GCap takes one")
        return json.dumps(asdict(self), sort_keys=True)

    @classmethod
    def from_json(cls, text: str) -> "Settings":
        fields: dict[str, Any] = json.loads(text)
        for source, its in fields.pop("facet_columns", {}).items():  # of format 2
            fields.setdefault("columns", {})[source] = [[FACETS, *pair] for pair in its.items()]
        fields["features"] = Features(**fields["features"])
        fields["other"] = Modality(**fields["other"])
        fields["modalities"] = {name: Modality(**x) for name, x in fields["modalities"].items()}
        if fields.pop("facet_weight", 0):  # as format 2 marks the default preset
            fields["attributes"] = "learned"
        fields.pop("facets", None)
        return cls(**fields)


CLASSIC = Features("classic")
DINOV2 = Features("dinov2", patches=176, regions=6)
SIGLIP2 = Features("siglip2", patches=196, regions=6)
FEATURES = {features.name: features for features in (CLASSIC, DINOV2, SIGLIP2)}
UNCHOSEN = Features("")  # until the first image file is extracted
# The vectors of the models that have to be downloaded.
LENGTHS = {DINOV2.name: {REGION: 384, SCENE: 1536}, SIGLIP2.name: {REGION: 768, SCENE: 2304}}
PRESETS = ("default", "paper")

# Chosen on validation cuts of Corel5k and UC Merced; docs/accuracy.md has the method.
_EMBEDDING = Modality(k=10, link_weight=0.3, sharpness=6, metric="cosine", scaling="whiten")
_SCENE = replace(
    _EMBEDDING, k=20, weight=40, link_weight=1, sharpness=7, dimensions=384, guidance=1.0
)
_MEASUREMENTS = Modality(k=10, link_weight=0.3)


def preset(name: str = "default", features: str | None = None) -> Settings:
    """The settings that a new collection starts with."""
    require_one_of(name, PRESETS, "preset")
    features = features or (CLASSIC if name == "paper" else UNCHOSEN).name
    chosen = FEATURES.get(features, Features(features))
    if name == "paper":
        return Settings(name, chosen, restart=0.66, attributes="equal")
    regions = _MEASUREMENTS if chosen == CLASSIC else _EMBEDDING
    return Settings(
        name,
        chosen,
        restart=0.8,
        small_core=200,
        modalities={REGION: regions, SCENE: _SCENE},
        other=regions,
        regression=100,
        names=0.25,
        attributes="learned",
    )


@dataclass(frozen=True)
class Overrides:
    """The settings that an `add` or a `rebuild` names. None leaves one as it is."""

    preset: str | None = None
    features: str | None = None
    k: int | None = None
    restart: float | None = None
    modalities: Modalities | None = None
    weights: Mapping[str, float | None] | None = None

    def for_new(self) -> Settings:
        return self.applied_to(preset(self.preset or "default", self.features))

    def applied_to(self, settings: Settings) -> Settings:
        _require(isinstance(self.modalities or {}, Mapping), "`modalities` as a dictionary by name")
        _require(isinstance(self.weights or {}, Mapping), "`weights` as a dictionary by name")
        if self.weights:
            weights = {**settings.weights, **self.weights}.items()
            settings = replace(settings, weights={name: x for name, x in weights if x is not None})
        if self.k is not None:
            settings = settings.with_k(self.k)
        if self.restart is not None:
            settings = replace(settings, restart=self.restart)
        changed = {
            name: _changed(settings.modality(name), change)
            for name, change in (self.modalities or {}).items()
        }
        return replace(settings, modalities={**settings.modalities, **changed})

    def for_existing(self, settings: Settings) -> Settings:
        """The stored settings, with any modality that the collection has not met yet."""
        if settings.features == UNCHOSEN and self.features in LENGTHS:
            settings = replace(settings, features=FEATURES[self.features])
        for what, asked, stored in (
            ("preset", self.preset, settings.preset),
            ("features", self.features, settings.features.name or "default"),
        ):
            if asked not in (None, stored):
                raise InputError(
                    f"this collection has the {what} {stored!r}, not {asked!r}, and keeps its "
                    "settings. A rebuild can change the features; or start another collection at "
                    "a new `location`."
                )
        new = self.applied_to(settings)
        in_use = any(new.modality(name) != settings.modality(name) for name in settings.lengths)
        if in_use or new.restart != settings.restart:
            raise InputError(
                "this collection was built with another k, restart probability or modality. "
                "Give the new `k` or `restart` to rebuild."
            )
        return new

    def unknown_modalities(self, settings: Settings) -> list[str]:
        return [name for name in self.modalities or () if name not in (*settings.lengths, BLOB)]


def _changed(old: Modality, change: Modality | Mapping[str, Any]) -> Modality:
    if isinstance(change, Modality):
        return change
    _require(isinstance(change, Mapping), "a Modality, or a dictionary of some of its fields")
    for name in change:
        require_one_of(name, vars(old), "field of a Modality")
    return replace(old, **change)
