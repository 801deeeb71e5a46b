"""Everything gcapdb raises on purpose."""


class GcapError(Exception):
    """The base of gcapdb's errors. The message names the place, the cause and the way out."""


class InputError(GcapError):
    """A file, row, term or argument that cannot be used."""


class StoreError(GcapError):
    """A collection that cannot be reached, read or written."""
