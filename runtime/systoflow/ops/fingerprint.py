"""FarmHash's Fingerprint64, by which TensorFlow puts words in buckets.

Geoff Pike's algorithm, for which no package has wheels on every Python. Its steps have no meaning
but to mix bits, so the names are those of its description.
"""

from __future__ import annotations

_MASK = 2**64 - 1
_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F


def fingerprint(data: bytes) -> int:
    """A number of 64 bits, which is the same in every process and on every machine."""
    return (
        _short(data) if len(data) <= 16 else _medium(data) if len(data) <= 64 else _long(data)
    ) & _MASK


def _word(data: bytes, start: int, size: int = 8) -> int:
    return int.from_bytes(data[start : start + size or None], "little")


def _rotated(x: int, places: int) -> int:
    x &= _MASK
    return (x >> places | x << 64 - places) & _MASK


def _folded(x: int) -> int:
    x &= _MASK
    return x ^ x >> 47


def _joined(u: int, v: int, factor: int) -> int:
    return _folded((v ^ _folded((u ^ v) * factor)) * factor) * factor


def _short(data: bytes) -> int:
    size = len(data)
    factor = _K2 + 2 * size
    if size >= 8:
        a, b = _word(data, 0) + _K2, _word(data, -8)
        return _joined(_rotated(b, 37) * factor + a, (_rotated(a, 25) + b) * factor, factor)
    if size >= 4:
        return _joined(size + (_word(data, 0, 4) << 3), _word(data, -4, 4), factor)
    if size:
        y, z = data[0] + (data[size // 2] << 8), size + (data[-1] << 2)
        return _folded(y * _K2 ^ z * _K0) * _K2
    return _K2


def _medium(data: bytes) -> int:
    factor = _K2 + 2 * len(data)
    a, b = _word(data, 0) * (_K1 if len(data) <= 32 else _K2), _word(data, 8)
    c, d = _word(data, -8) * factor, _word(data, -16) * _K2
    y = _rotated(a + b, 43) + _rotated(c, 30) + d
    z = _joined(y, a + _rotated(b + _K2, 18) + c, factor)
    if len(data) <= 32:
        return z
    e, f = _word(data, 16) * factor, _word(data, 24)
    g, h = (y + _word(data, -32)) * factor, (z + _word(data, -24)) * factor
    return _joined(_rotated(e + f, 43) + _rotated(g, 30) + h, e + _rotated(f + a, 18) + g, factor)


def _pair(block: bytes, a: int, b: int) -> tuple[int, int]:
    w, x, y, z = (_word(block, start) for start in range(0, 32, 8))
    total = a + w + x + y
    return (total + z) & _MASK, (_rotated(b + a + w + z, 21) + _rotated(total, 44) + a + w) & _MASK


def _long(data: bytes) -> int:
    x, y = 81 * _K2 + _word(data, 0), 81 * _K1 + 113
    z = _folded(y * _K2 + 113) * _K2
    v = w = 0, 0
    factor, weight = _K1, 1
    for start in range(0, len(data), 64):
        block = data[start : start + 64]
        if start + 64 >= len(data):  # The last block overlaps the one before it.
            block, factor, weight = data[-64:], _K1 + ((z & 0xFF) << 1), 9
            first = w[0] + (len(data) - 1) % 64
            v, w = (v[0] + first, v[1]), (v[0] + 2 * first, w[1])
        x = _rotated(x + y + v[0] + _word(block, 8), 37) * factor ^ w[1] * weight
        y = _rotated(y + v[1] + _word(block, 48), 42) * factor + v[0] * weight + _word(block, 40)
        z = _rotated(z + w[0], 33) * factor
        v, w = (
            _pair(block, v[1] * factor, x + w[0]),
            _pair(block[32:], z + w[1], y + _word(block, 16)),
        )
        x, z = z, x
    left = _joined(v[0], w[0], factor) + _folded(y) * _K0 + z
    return _joined(left, _joined(v[1], w[1], factor) + x, factor)
