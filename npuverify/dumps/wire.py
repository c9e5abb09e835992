"""As much of the protobuf wire format as a CANN dump's header needs."""

VARINT, DELIMITED = 0, 2
FIXED_BYTES = {1: 8, 5: 4}


class WireError(Exception):
    """The bytes are not a protobuf message."""


def varint(data: bytes, start: int) -> tuple[int, int]:
    """The number at `start`, and where it ends."""
    value = 0
    for i, byte in enumerate(data[start : start + 10]):
        value |= (byte & 0x7F) << (7 * i)
        if byte < 0x80:
            return value, start + i + 1
    raise WireError("a number does not end")


class Message:
    """Fields by number. Those that nobody asks for are never interpreted, so newer schemas still read."""

    def __init__(self, data: bytes) -> None:
        self.fields: dict[int, list[int | bytes]] = {}
        at = 0
        while at < len(data):
            key, at = varint(data, at)
            number, kind = divmod(key, 8)
            value: int | bytes
            if number == 0 or kind not in (VARINT, DELIMITED, *FIXED_BYTES):
                raise WireError(f"field {number} has wire type {kind}")
            if kind == VARINT:
                value, at = varint(data, at)
            else:
                length, start = varint(data, at) if kind == DELIMITED else (FIXED_BYTES[kind], at)
                at = start + length
                if at > len(data):
                    raise WireError(f"field {number} runs past the end")
                value = data[start:at]
            self.fields.setdefault(number, []).append(value)

    def integers(self, number: int) -> list[int]:
        """A repeated field, packed or not."""
        found = []
        for value in self.fields.get(number, []):
            if isinstance(value, int):
                found.append(value)
                continue
            at = 0
            while at < len(value):
                item, at = varint(value, at)
                found.append(item)
        return found

    def integer(self, number: int) -> int:
        return (self.integers(number) or [0])[-1]

    def messages(self, number: int) -> list["Message"]:
        values = self.fields.get(number, [])
        if any(isinstance(value, int) for value in values):
            raise WireError(f"field {number} is a number, not a message")
        return [Message(value) for value in values if isinstance(value, bytes)]
