"""The limits on input. Each is far above real use, and is there so that a mistake fails quickly instead of hanging."""

MAX_MESSAGE_CHARACTERS = 100_000
MAX_MESSAGES = 10_000
MAX_DOCUMENTS = 10_000
"""In one dialogue. A `Collection` holds more."""
MAX_DOCUMENT_CHARACTERS = 20_000_000
"""Of all the documents of one dialogue or turn, or of one document in a `Collection`."""
MAX_FILE_BYTES = 100_000_000
"""Of a document's file, or of what must be parsed at once in a dialogue file: a line, or a whole JSON array."""
MAX_FILES = 100_000
MAX_PDF_PAGES = 2_000
MAX_PASSAGES = 1_000_000
MAX_NESTING = 200
"""Of HTML elements, or of JSON's arrays and objects."""


class DialogueError(ValueError):
    """Input that is not in the dialogue format, or is past a limit. The message names the field."""


def require_within(amount: int, limit: int, unit: str, *, where: str = "", at_least: bool = False) -> None:
    """`at_least` is for a count that was stopped at the limit."""
    if amount > limit:
        found = f"more than the limit of {limit:,} {unit}" if at_least else f"{amount:,} {unit}; the limit is {limit:,}"
        raise DialogueError(f"{where}: {found}" if where else f"there are {found}")
