"""Protobuf's wire format, for finding and writing fields that are too large to copy."""

from __future__ import annotations

import mmap
from collections import defaultdict

_VARINT, _SIZED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}


def field_head(number: int, size: int) -> bytes:
    """What stands before a string or an inner message of this many bytes."""
    head = bytearray()
    for value in (number * 8 + _SIZED, size):
        while value >= 0x80:
            value, low = divmod(value, 0x80)
            head.append(0x80 | low)
        head.append(value)
    return bytes(head)


class Message:
    """Damage raises ValueError, IndexError or KeyError."""

    def __init__(self, content: mmap.mmap, span: slice | None = None) -> None:
        self._content, self._span = content, span or slice(0, len(content))
        self._place = self._span.start
        # Of strings and inner messages: where each value lies, and where its field's tag begins.
        self.spans: dict[int, list[slice]] = defaultdict(list)
        self._tags: dict[int, list[int]] = defaultdict(list)
        while (tag := self._place) < self._span.stop:
            number, kind = divmod(self._varint(), 8)
            if kind == _VARINT:
                self._varint()
            elif kind == _SIZED:
                size = self._varint()
                self.spans[number].append(slice(self._place, self._place + size))
                self._tags[number].append(tag)
                self._place += size
            else:
                self._place += _FIXED_BYTES[kind]
        if self._place != self._span.stop:
            raise ValueError("a field runs past the end of its message")

    def messages(self, number: int) -> list[Message]:
        return [Message(self._content, span) for span in self.spans[number]]

    def strings(self, number: int) -> tuple[str, ...]:
        return tuple(self._content[span].decode() for span in self.spans[number])

    def string(self, number: int) -> str:
        return "".join(self.strings(number))

    def without(self, number: int) -> bytes:
        """The message as stored, less every field with this number."""
        starts = [self._span.start, *(span.stop for span in self.spans[number])]
        stops = [*self._tags[number], self._span.stop]
        return b"".join(self._content[start:stop] for start, stop in zip(starts, stops))

    def _varint(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = self._content[self._place]
            self._place += 1
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise ValueError("a number is longer than 64 bits")
