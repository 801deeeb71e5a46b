"""The body of a request to the page's server."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from gcapdb.limits import ID_CHARACTERS

MOST = 2_000  # entries in a list, and results asked for

Json = dict[str, Any]
Text = Annotated[str, Field(max_length=ID_CHARACTERS)]
Texts = Annotated[list[Text], Field(max_length=MOST)]
Count = Annotated[int, Field(ge=1, le=MOST)]


class Decision(BaseModel):
    image: Text
    term: Text
    verdict: Literal["file", "user", "accepted", "rejected"] | None


class Request(BaseModel):
    """Each route reads the fields that it needs."""

    # What it is about
    image: Text = ""
    term: Text = ""
    words: Text = ""
    dropped: Text = ""
    images: Texts = []
    terms: Texts = []
    regions: Texts = []

    # Filters
    only: Literal["tagged", "untagged"] | None = None
    name: Text = ""
    under: Text = ""
    since: Text = ""
    until: Text = ""
    new: bool = False

    # Paging
    top: Count = 1
    round: Count = 1
    after: Text = ""
    log: Text = ""
    offset: Annotated[int, Field(ge=0)] = 0
    stacked: bool = False

    # Changes
    decisions: Annotated[list[Decision], Field(max_length=10 * MOST)] = []
    key: Text = ""  # names a change, so that sending it again does not repeat it
    step: Text = ""
    action: Literal["add", "rename", "mute", "unmute"] = "add"
    to: Text = ""
    about: Text = ""
    manager: Text = ""
