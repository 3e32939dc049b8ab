"""Parsing LIBSVM lines. The text always ends with a newline, which stops every scan.

A number that cannot be rounded here with certainty (about one in a thousand of those with 17 digits, and
any with an unusual spelling) is left for Python's float().
"""

import math
from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros

from .byte_access import four_bytes_at, get, put
from .jit import helper, kernel

MAX_INDEX = 2**31 - 2
DONE, BAD_PAIR, LARGE_INDEX, BAD_QUERY = range(4)  # why `parse_rows` stopped
AT, N_ROWS, N_DEFERRED, UNSORTED, LOWEST, HIGHEST = range(6)  # the entries of its `state`

_NEWLINE, _HASH, _PLUS, _MINUS, _POINT, _ZERO, _COLON, _E = b"\n#+-.0:e"
_QID = int.from_bytes(b"qid:", "little")
_MAX_POWER = 280  # keeps every result far from overflow and from subnormal numbers


def _leading_bits(power: int) -> tuple[int, int]:
    """Return m and e such that 10**power is m * 2**e, with m rounded down to exactly 64 bits."""
    scaled = (10 ** (power + _MAX_POWER) << 1024) // 10**_MAX_POWER
    return scaled >> scaled.bit_length() - 64, scaled.bit_length() - 64 - 1024


_POWERS = [_leading_bits(power) for power in range(-_MAX_POWER, _MAX_POWER + 1)]
_POWER_BITS = np.array([bits for bits, _ in _POWERS], np.uint64)
_POWER_SCALES = np.array([math.ldexp(1.0, exponent + 64) for _, exponent in _POWERS])
_EXACT_POWERS = np.array([float(10**power) for power in range(23)])


@helper(forceinline=True)
def _is_blank(byte: int) -> bool:
    return byte == 32 or (9 <= byte <= 13 and byte != _NEWLINE)


@helper(forceinline=True)
def _ends_token(byte: int) -> bool:
    return byte == 32 or 9 <= byte <= 13 or byte == _HASH


@helper(forceinline=True)
def _token_end(text: np.ndarray, at: int) -> int:
    while not _ends_token(get(text, at)):
        at += 1
    return at


@helper(forceinline=True)
def _skip_blanks(text: np.ndarray, at: int) -> int:
    while _is_blank(get(text, at)):
        at += 1
    return at


@helper(forceinline=True)
def _digits(text: np.ndarray, at: int, number: Any) -> tuple[int, int]:
    """Append the digits at `at` to `number`, modulo 2**64; return where they end, and the result."""
    while np.uint8(get(text, at) - _ZERO) < 10:
        digit = np.uint64(get(text, at) - _ZERO)
        at = at + 1
        number = np.int64(np.uint64(number) * np.uint64(10) + digit)
    return at, number


@helper(forceinline=True)
def _many_digits(text: np.ndarray, at: int, number: Any) -> tuple[int, int]:
    """Do the same as `_digits`, four at a time."""
    while at + 4 <= len(text):
        four = four_bytes_at(text, at) ^ 0x30303030
        if (four | four + 0x06060606) & 0xF0F0F0F0:
            break
        pairs = four * 10 + (four >> 8)
        value = np.uint64((pairs & 0xFF) * 100 + (pairs >> 16 & 0xFF))
        at = at + 4
        number = np.int64(np.uint64(number) * np.uint64(10_000) + value)
    return _digits(text, at, number)


@helper
def _leading_digits(text: np.ndarray, at: int, end: int) -> tuple[int, int]:
    """Return the first 19 significant digits, and how many more there are."""
    number = np.uint64(0)
    count = 0
    for i in range(at, end):
        byte = get(text, i)
        if byte != _POINT and (count or byte != _ZERO):
            count += 1
            if count <= 19:
                number = number * np.uint64(10) + np.uint64(byte - _ZERO)
    return np.int64(number), max(count - 19, 0)  # type: ignore[return-value]


@helper(forceinline=True, fastmath=False)
def _scaled(digits: int, power: int, cut: bool) -> float:
    """Return the double nearest to digits * 10**power, or NaN if in doubt. `cut`: digits were lost."""
    if digits == 0:
        return 0.0
    if 0 < digits <= 1 << 53 and abs(power) <= 22:  # both operands are exact, so there is one rounding
        return digits / _EXACT_POWERS[-power] if power < 0 else digits * _EXACT_POWERS[power]
    if abs(power) > _MAX_POWER:
        return math.nan
    shift: Any = leading_zeros(np.uint64(digits))  # type: ignore[call-arg]
    a = np.uint64(digits) << shift
    b = _POWER_BITS[power + _MAX_POWER]
    half = np.uint64(32)
    a_high = a >> half
    a_low = np.uint64(np.uint32(a))
    b_high = b >> half
    b_low = np.uint64(np.uint32(b))
    top = a_high * b_high + (a_high * b_low >> half) + (a_low * b_high >> half)
    # Every step rounded down: by under 4 units in all, and lost digits add under 19. Rounding is
    # monotonic, so if both ends of that range give the same double, the true product gives it too.
    value = np.float64(top)
    if value != np.float64(top + np.uint64(23 if cut else 4)):
        return math.nan
    return value / np.float64(np.uint64(1) << shift) * _POWER_SCALES[power + _MAX_POWER]


@helper(forceinline=True, fastmath=False)
def _number(text: np.ndarray, at: int) -> tuple[int, float]:
    """Return the end of the token at `at`, and its value or NaN."""
    sign = get(text, at)
    first = at + (sign == _MINUS) + (sign == _PLUS)
    at, digits = _digits(text, first, 0)
    count = at - first
    power = 0
    lost = 0
    if get(text, at) == _POINT:
        point = at + 1
        at, digits = _many_digits(text, point, digits)
        count = count + at - point
        power = point - at
    if count > 19:
        digits, lost = _leading_digits(text, first, at)
    if get(text, at) | 32 == _E:
        mark = get(text, at + 1)
        first = at + 1 + (mark == _MINUS) + (mark == _PLUS)
        at, exponent = _digits(text, first, 0)
        power += -exponent if mark == _MINUS else exponent
        if not 0 < at - first < 10:
            count = 0
    if count == 0 or not _ends_token(get(text, at)):
        return _token_end(text, at), math.nan
    return at, _scaled(digits, power + lost, lost > 0) * (1 - 2 * (sign == _MINUS))


@kernel
def count_marks(text: np.ndarray) -> tuple[int, int]:
    """Return the numbers of newlines and colons, which bound those of rows and entries."""
    newlines = colons = np.int32(0)
    for i in range(len(text)):
        newlines = np.int32(newlines + (text[i] == _NEWLINE))
        colons = np.int32(colons + (text[i] == _COLON))
    return newlines, colons  # type: ignore[return-value]


@kernel(fastmath=False)
def parse_rows(
    text: np.ndarray,
    labels: np.ndarray,
    rows: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    deferred: np.ndarray,
    state: np.ndarray,
) -> int:
    """Parse every line, or stop at a bad token and leave its position in `state`.

    `rows` gets, for each row, its start in the text, its query id and the end of its entries. A label that
    is missing or left for Python is NaN. `deferred` gets the entry, start and end of each value left for it.
    """
    at = n_rows = size = n_deferred = unsorted = 0
    lowest = MAX_INDEX
    highest = -1
    while at < len(text):
        start = at = _skip_blanks(text, at)
        if not _ends_token(get(text, at)):
            at, labels[n_rows] = _number(text, at)
            if math.isnan(labels[n_rows]):
                for i in range(start, at):
                    if text[i] == _COLON:
                        at = start
            at = _skip_blanks(text, at)
            query = 0
            before = -1
            if at + 4 < len(text) and four_bytes_at(text, at) == _QID:
                state[AT] = at
                negative = get(text, at + 4) == _MINUS
                first = at + 4 + negative
                at, query = _digits(text, first, 0)
                if not (0 < at - first <= 19 and query >= 0 and _ends_token(get(text, at))):
                    return BAD_QUERY
                at = _skip_blanks(text, at)
                query = -query if negative else query
            while get(text, at) != _NEWLINE and get(text, at) != _HASH:
                colon, index = _digits(text, at, 0)
                if colon == at or get(text, colon) != _COLON:
                    state[AT] = at
                    return BAD_PAIR
                if colon - at > 18 or index > MAX_INDEX:
                    state[AT] = at
                    return LARGE_INDEX
                end, value = _number(text, colon + 1)
                if math.isnan(value):
                    deferred[n_deferred, 0] = size
                    deferred[n_deferred, 1] = colon + 1
                    deferred[n_deferred, 2] = end
                    n_deferred += 1
                put(indices, size, index)
                put(data, size, value)
                unsorted |= index <= before
                lowest = min(lowest, index)
                highest = max(highest, index)
                at = _skip_blanks(text, end)
                size = size + 1
                before = index
            rows[0, n_rows] = start
            rows[1, n_rows] = query
            rows[2, n_rows] = size
            n_rows += 1
        while get(text, at) != _NEWLINE:
            at += 1
        at += 1
    state[N_ROWS] = n_rows
    state[N_DEFERRED] = n_deferred
    state[UNSORTED] = unsorted
    state[LOWEST] = lowest
    state[HIGHEST] = highest
    return DONE
