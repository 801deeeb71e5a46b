"""Rows of vectors in the shape of a real library: shoots, bursts, and few tags."""

from collections.abc import Iterator
from datetime import datetime, timedelta

import numpy as np

TERMS, THEMES, LOOKS, REGIONS, SHOOT = 300, 40, 12, 6, 100
TAGGED = 0.05


def library(count: int, lengths: dict[str, int], first: int = 0) -> Iterator[dict]:
    """Shoots of a hundred images, in bursts of one to five frames. `truth` has all their terms.

    Terms follow Zipf's law, and two of an image's three come from its shoot's theme. A region shows
    one of them: its theme's centre, its own offset, a dozen ways that it varies, and noise. A scene
    is the mean of the regions, and more noise. A tagged image has one to three of its terms.
    """
    world, width = np.random.default_rng(0), min(400, *lengths.values())
    spectrum = np.arange(1, width + 1, dtype=np.float32) ** -0.5

    def normal(random: np.random.Generator, *shape: int) -> np.ndarray:
        return random.standard_normal((*shape, width), np.float32) * spectrum

    centres = normal(world, THEMES)[np.arange(TERMS) % THEMES] + 0.8 * normal(world, TERMS)
    looks = 0.3 * normal(world, THEMES, LOOKS)
    axes = {
        name: np.linalg.qr(world.standard_normal((length, width), np.float32))[0].T / 4
        for name, length in lengths.items()
    }
    shares = np.cumsum(1 / np.arange(1, TERMS + 1))
    for shoot in range(first // SHOOT, (first + count) // SHOOT):
        random = np.random.default_rng([1, shoot])
        terms = np.searchsorted(shares, random.uniform(0, shares[-1], (SHOOT, 3)))
        terms[:, 1:] = (terms[:, 1:] // THEMES * THEMES + terms[0, 0] % THEMES) % (TERMS - 20)
        shown = np.tile(terms, 2)
        mix = random.standard_normal((SHOOT, REGIONS, 1, LOOKS), np.float32)
        regions = centres[shown] + (mix @ looks[shown % THEMES])[:, :, 0]
        regions += 0.5 * normal(random, SHOOT, REGIONS)
        scenes = regions.mean(axis=1) + 0.3 * normal(random, SHOOT)
        burst = np.repeat(np.arange(SHOOT), random.choice([1, 1, 1, 2, 3, 5], SHOOT))[:SHOOT]
        regions = (regions[burst] + 0.1 * normal(random, SHOOT, REGIONS)).reshape(-1, width)
        regions = (regions @ axes["region"]).reshape(SHOOT, REGIONS, -1)
        scenes = (scenes[burst] + 0.05 * normal(random, SHOOT)) @ axes["scene"]
        typed = random.integers(1, 4, SHOOT) * (random.random(SHOOT) < TAGGED)
        day = datetime(1995, 1, 1, 9) + timedelta(days=shoot)
        for n in range(SHOOT):
            truth = [f"subject {term}" for term in dict.fromkeys(terms[burst[n]].tolist())]
            yield {
                "image": f"{day:%Y/%Y-%m-%d}/IMG_{n:04}.jpg",
                "taken": (day + timedelta(minutes=int(burst[n]), seconds=n)).isoformat(),
                "tags": truth[: typed[n]],
                "regions": {"region": regions[n], "scene": scenes[n : n + 1]},
                "truth": truth,
            }


def rows(count: int, lengths: dict[str, int], first: int = 0) -> Iterator[dict]:
    for row in library(count, lengths, first):
        del row["truth"]
        yield row
