"""Users' text, made safe to show."""


def printable(text: str) -> str:
    """For a terminal or a picture: what has no glyph is spelled as in a Python string.

    That covers control characters, all that XML forbids, and a file name's undecodable bytes.
    """
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
