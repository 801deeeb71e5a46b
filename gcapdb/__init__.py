"""gcapdb tags images in their owner's own vocabulary. Start with `gcapdb.open`."""

import lazy_loader

__version__ = "0.1.0"

# The public names are those of __init__.pyi. Each is imported on use, so that `gcapdb --help` does
# not wait for numpy.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
