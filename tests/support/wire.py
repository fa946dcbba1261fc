"""Protobuf's wire format, for files that its Python library would not write."""


def field(number: int, content: bytes, still_to_come: int = 0) -> bytes:
    """A length-delimited field, numbered below 16, whose last bytes may be written later."""
    size, prefix = len(content) + still_to_come, [number << 3 | 2]
    while size > 127:
        prefix.append(size & 127 | 128)
        size >>= 7
    return bytes([*prefix, size]) + content
