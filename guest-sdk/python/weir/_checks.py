"""Checks of what users pass and return, so that a mistake is an exception and not a trap."""


def as_bytes(value: object, what: str) -> bytes:
    if isinstance(value, bytes):
        return value
    if isinstance(value, str):
        return value.encode()
    if isinstance(value, (bytearray, memoryview)):
        return bytes(value)
    raise wrong_type(what, "bytes or str", value)


def as_name(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise wrong_type(what, "a str", value)
    return printable(value)


def as_natural(value: object, what: str, bits: int = 63) -> int:
    if type(value) is not int:
        raise wrong_type(what, "an int", value)
    if value >> bits:
        raise ValueError(f"{what} must be from 0 to 2**{bits} - 1, not {value}")
    return value


def printable(text: str) -> str:
    """Escapes lone surrogates, which a string cannot carry to the host."""
    return text.encode(errors="backslashreplace").decode()


def wrong_type(what: str, expected: str, value: object) -> TypeError:
    found = "None" if value is None else type(value).__name__
    return TypeError(f"{what} must be {expected}, not {found}")


def needless_result(result: object, advice: str) -> TypeError:
    """For a function that returned or yielded what it should have passed on some other way."""
    return TypeError(f"the function must return None, not {type(result).__name__}: {advice}")
