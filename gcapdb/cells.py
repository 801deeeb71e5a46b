"""Text in a CSV cell, written so that no spreadsheet runs it and gcapdb reads it back the same."""

import json
import re
from collections.abc import Sequence

# Text that already starts with apostrophes gets one more, so that taking one off is always right.
_FORMULA = re.compile(r"'*(\s*[=+\-@＝＋－＠]|[\t\r])")
_KEEPS_ZEROS = re.compile(r'="([^"]*)"')  # as other programs write 007


def guarded(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def unguarded(cell: str) -> str:
    if cell.startswith("'") and _FORMULA.match(cell):
        return cell[1:]
    quoted = cell.startswith("=") and _KEEPS_ZEROS.fullmatch(cell)
    return quoted[1] if quoted else cell


def tags_cell(tags: Sequence[str]) -> str:
    """Divided by semicolons, or a JSON list where that could be read in another way."""
    text = ";".join(tags)
    if text[:1] + text[-1:] in ("[]", "{}") or any(re.search("[;\r\n]", tag) for tag in tags):
        return json.dumps(tags, ensure_ascii=False)
    # The semicolon keeps a lone 'red, white' or 'Places|Paris' whole.
    return f"{text};" if len(tags) == 1 and re.search("[,|]", text) else text
