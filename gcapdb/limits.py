"""The bounds on what gcapdb accepts. docs/limits.md states the same figures."""

PIXELS = 400_000_000
SIDECAR_BYTES = 16 * 2**20
LINE_BYTES = 16 * 2**20
DOCUMENT_BYTES = 2**29  # a table, a .json file or an unpacked xlsx
COLUMNS = 25_000
NESTING = 64
TAGS_PER_IMAGE = 1_000
WORDS_CHARACTERS = 1_000_000  # of one attribute, such as a transcript
TERM_CHARACTERS = 1_000
ID_CHARACTERS = 2_000
REGIONS_PER_ITEM = 1_000
VECTOR_LENGTH = 8_192
UPLOAD_BYTES = 64 * 2**20
FEWEST_TAGGED = 5  # images, for a confidence or an audit
