"""Make untrusted text safe to print on one line."""


def replace_control_characters(text: str, replacement: str) -> str:
    """Return `text` with `replacement` for each character that fails `str.isprintable`."""
    return "".join(character if character.isprintable() else replacement for character in text)
