"""What a generated function returns. Its header names these too."""

from enum import IntEnum


class Status(IntEnum):
    OK = 0
    BAD_SIZE = 1
    BAD_INDEX = 2
    DIVISION_BY_ZERO = 3
    NO_MEMORY = 4
