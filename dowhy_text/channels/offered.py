"""The channels that every fold offers to selection.

The phrases and spans channels are not among them, because they are what selection makes. A fold has
`Meaning` if it reads with the encoder, `Embeddings` if the user gave vectors, and else `Topics`.
"""

from __future__ import annotations

from dowhy_text.channels.base import Channel
from dowhy_text.channels.calendar import Calendar
from dowhy_text.channels.codes import Codes
from dowhy_text.channels.embeddings import Embeddings
from dowhy_text.channels.included import Included
from dowhy_text.channels.length import Length
from dowhy_text.channels.meaning import Meaning
from dowhy_text.channels.numbers import TextNumbers
from dowhy_text.channels.table import TableColumns
from dowhy_text.channels.topics import Topics

CHANNELS: list[type[Channel]] = [
    TableColumns,
    Codes,
    Calendar,
    Included,
    TextNumbers,
    Length,
    Topics,
    Meaning,
    Embeddings,
]
SELECTED_FROM_TEXT = ("phrases", "included", "numbers")  # the channels whose columns can be named
