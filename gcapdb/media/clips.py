"""The frames of a video clip, decoded by OpenCV's FFmpeg, and the few that stand for its shots."""

import hashlib
import math
import os
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

import cv2
import numpy as np
from PIL import Image
from scipy.cluster.hierarchy import fcluster, linkage

from gcapdb.errors import InputError
from gcapdb.media import MOST_MISSING
from gcapdb.media.formats import clip_tags, disk_name

# For up to a minute: the moments that are looked at, twice as many if that is cheap, and the most
# frames that are kept. Both grow with the root of the minutes, up to a factor.
LOOKS, FRAMES, LONG = 8, 6, 4
RUN_UP = 17  # OpenCV decodes at least this many frames after a seek
LOOK_PIXELS = RUN_UP * 1920 * 1080  # that one look may decode on the way to its moment
NEW_SHOT = 0.5  # the distance between two frames' palettes, of at most √2
BLANK = 6  # a deviation of brightness, below which a frame is a fade or a gap
HASHED_BYTES = 64 * 2**20
ONE_THREAD = cv2.CAP_PROP_N_THREADS, 1  # each core has a file of its own
# A seek lands too late where the frame rate varies or there is no index, so earlier ones follow.
EARLIER = 0, 2, 16, 128  # seconds

# Their remarks on a damaged clip name no file.
cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")

Frame = tuple[float, Image.Image]  # a second, and the upright picture there


class Clip:
    """Frames are asked for in their order. The coded packets tell what is cheap to decode."""

    def __init__(self, file: BinaryIO, stack: ExitStack) -> None:
        tags, self._stack, name = clip_tags(file), stack, disk_name(file)
        self._folder = Path(stack.enter_context(TemporaryDirectory(prefix="gcapdb-")))
        # Absolute, or FFmpeg may take it for an address.
        self._path = Path(name).absolute() if name else self._folder / "clip"
        if not name:  # OpenCV crashes on a Python stream of 2 GB, or one that raises
            file.seek(0)
            with self._path.open("wb") as copy:
                shutil.copyfileobj(file, copy)
        self._frames = frames = self._capture(*ONE_THREAD)
        self._packets = packets = self._capture(cv2.CAP_PROP_FORMAT, -1)
        self._step, self._key = 1 / frames.get(cv2.CAP_PROP_FPS), b""
        self.turn = int(frames.get(cv2.CAP_PROP_ORIENTATION_META)) // 90
        size = [frames.get(cv2.CAP_PROP_FRAME_WIDTH), frames.get(cv2.CAP_PROP_FRAME_HEIGHT)]
        if (wide := frames.get(cv2.CAP_PROP_SAR_NUM)) > 0:  # the pixels may not be square
            size[self.turn % 2] *= wide / frames.get(cv2.CAP_PROP_SAR_DEN)
        self.size = round(size[0]), round(size[1])
        self._reach = max(RUN_UP, LOOK_PIXELS / math.prod(self.size))  # in frames
        coded = frames.get(cv2.CAP_PROP_FRAME_COUNT) * self._step
        stated = tags["seconds"] or coded
        # A trimmed clip keeps packets that are not shown, so their times are not the frames'.
        self._is_trimmed = coded > stated + 0.25
        self.seconds = self._scan(stated if stated > 0 else 1e9)[1]
        # A clip may be shorter and yet whole: a screen recording holds its last frame.
        is_whole = not tags.get("istruncated") and _seek(packets, stated) and packets.retrieve()[0]
        if self.seconds + self._step < (1 - MOST_MISSING) * stated and not is_whole:
            raise InputError(f"the clip is damaged: the end of its {stated:.0f} s is missing")

    def digest(self) -> str:
        """Of the length and the first coded frames, which an edit of the tags leaves alone."""
        packets = self._capture(cv2.CAP_PROP_FORMAT, -1)
        digest, room = hashlib.sha256(f"{self.seconds:.0f}".encode()), HASHED_BYTES
        while room > 0 and (packet := packets.read()[1]) is not None:
            digest.update(packet.data)
            room -= packet.size
        return digest.hexdigest()

    def shots(self, side: int) -> list[Frame]:
        """A typical frame of each shot, in order. If there are many, the most alike share one."""
        effort = min(max(self.seconds / 60, 1) ** 0.5, LONG)
        count = round(LOOKS * effort) * (2 if self._reach > 2 * RUN_UP else 1)
        moments = np.linspace(0, self.seconds, 2 * count + 1)[1::2]
        found = []
        for second in moments.tolist():
            with suppress(InputError):
                found.append(self.look(second, side))
        if len(found) < (1 - MOST_MISSING) * len(moments):
            raise InputError("the clip is damaged: many of its frames cannot be decoded")
        looks = list(dict(found).items())
        looks = [x for x in looks if np.std(np.asarray(x[1].convert("L"))) > BLANK] or looks[:1]
        if len(looks) == 1:
            return looks
        palettes = np.array([_palette(image) for _, image in looks])
        tree = linkage(palettes, "complete")
        count = min(round(FRAMES * effort), 1 + np.sum(tree[:, 2] > NEW_SHOT))
        shots = fcluster(tree, count, "maxclust")
        typical = (palettes @ palettes.T * (shots == shots[:, None])).sum(axis=1)
        return [looks[n] for n in sorted(np.argmax(typical * (shots == x)) for x in set(shots))]

    def look(self, second: float, side: int) -> Frame:
        """The frame at this second if that is cheap to reach, and otherwise one that is."""
        key, now, run_up = self._scan(second)[0], _now(self._frames), RUN_UP * self._step
        reach, is_far = self._reach * self._step, key > now + run_up
        if is_far and self._reach < 2 * RUN_UP and (pixels := self._lone_key()) is not None:
            return self._reduced(key, pixels, side)
        first, last = (key + run_up, key + reach) if is_far else (now, now + reach)
        return self.frame(min(max(second, first), last), side)

    def frame(self, second: float, side: int) -> Frame:
        """The one at this second, reduced to `side` * `side` pixels."""
        # MPEG gives the very last frames no time.
        frames, second = self._frames, min(second, self.seconds - 0.1)
        if self._scan(second)[0] > _now(frames) + RUN_UP * self._step:
            for early in EARLIER:
                if _seek(frames, second - early) and _now(frames) < second + self._step:
                    break
        while not frames.get(cv2.CAP_PROP_POS_FRAMES) or _now(frames) < second - 1e-3:
            if not frames.grab():
                break
        if (pixels := frames.retrieve()[1]) is None:
            raise InputError(f"the clip is damaged: it has no picture at {second:.0f} s")
        return self._reduced(_now(frames), pixels, side)

    def _lone_key(self) -> np.ndarray | None:
        """The last scan's key frame, if it can be decoded alone, which costs a third as much."""
        codec = int(self._packets.get(cv2.CAP_PROP_FOURCC)).to_bytes(4, "little")
        if self._is_trimmed or codec not in (b"h264", b"hevc"):
            return None
        (path := self._folder / f"key.{codec.decode()}").write_bytes(self._key)
        pixels = cv2.VideoCapture(str(path), cv2.CAP_FFMPEG, ONE_THREAD).read()[1]
        return pixels if pixels is None else np.rot90(pixels, -self.turn)

    def _reduced(self, second: float, pixels: np.ndarray, side: int) -> Frame:
        scale = min(1, side / math.prod(self.size) ** 0.5)
        size = [math.ceil(scale * each) for each in self.size]
        pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
        return round(second, 3), Image.fromarray(pixels[..., ::-1])

    def _scan(self, second: float) -> tuple[float, float]:
        """The times of the last key frame and of the last frame, up to this second."""
        packets, key, last = self._packets, 0.0, 0.0
        for early in EARLIER:
            more = _seek(packets, second - early)
            while more and (now := _now(packets)) <= second:
                if packets.get(cv2.CAP_PROP_LRF_HAS_KEY_FRAME):
                    key, self._key = now, bytes(packets.retrieve()[1].data)
                last, more = max(last, now), packets.grab()
            if key or early >= second:
                break
        return key, last

    def _capture(self, *options: int) -> cv2.VideoCapture:
        capture = cv2.VideoCapture(str(self._path), cv2.CAP_FFMPEG, options)
        self._stack.callback(capture.release)
        if not capture.isOpened():
            raise InputError("the clip is damaged or unfinished, or its codec is not supported")
        return capture


def _seek(capture: cv2.VideoCapture, second: float) -> bool:
    return capture.set(cv2.CAP_PROP_POS_MSEC, 1_000 * max(second, 0)) and capture.grab()


def _now(capture: cv2.VideoCapture) -> float:
    return max(capture.get(cv2.CAP_PROP_POS_MSEC) / 1_000, 0)


def _palette(image: Image.Image) -> np.ndarray:
    """The roots of the shares of its colours, by thirds of the height, which a pan keeps."""
    colours = np.asarray(image.resize((48, 48))) // 43 @ [36, 6, 1]
    colours += 216 * (np.arange(48)[:, None] // 16)
    return np.sqrt(np.bincount(colours.ravel(), minlength=3 * 216) / colours.size)
