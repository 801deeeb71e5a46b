"""The settings that an `add` or a `rebuild` asks for, against those that a collection has."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from gcapdb.errors import InputError
from gcapdb.settings import Modality, Settings, preset


@dataclass(frozen=True)
class Wishes:
    """None leaves a setting to the collection, or to the preset."""

    preset: str | None = None
    features: str | None = None
    k: int | None = None
    restart: float | None = None
    modalities: Mapping[str, Modality] | None = None

    def for_new(self) -> Settings:
        return self.applied_to(preset(self.preset or "default", self.features))

    def applied_to(self, settings: Settings) -> Settings:
        if self.k is not None:
            settings = settings.with_k(self.k)
        if self.restart is not None:
            settings = replace(settings, restart=self.restart)
        return replace(settings, modalities={**settings.modalities, **(self.modalities or {})})

    def granted_by(self, settings: Settings) -> Settings:
        """An existing collection's settings, with any modality that it has not met yet."""
        for what, wish, stored in (
            ("preset", self.preset, settings.preset),
            ("features", self.features, settings.features.name),
        ):
            if wish not in (None, stored):
                raise InputError(
                    f"this collection has the {what} {stored!r}, not {wish!r}, and keeps its "
                    "settings. Start another with --db."
                )
        wished = self.applied_to(settings)
        in_use = any(wished.modality(name) != settings.modality(name) for name in settings.lengths)
        if in_use or wished.restart != settings.restart:
            raise InputError(
                "this collection was built with another k, restart probability or modality. "
                "'gcapdb rebuild' changes those."
            )
        return wished
