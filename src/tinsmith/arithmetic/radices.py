"""Splits the length of a Fourier transform into the radices of its stages."""

RADICES = (4, 2, 3, 5, 7, 11, 13)
"""In the order of the stages. Fours come first, so that later stages fill whole vectors."""


def radices(length: int) -> tuple[int, ...]:
    """Returns radices whose product is the length, or nothing if it has a larger prime factor."""
    found = []
    for radix in RADICES:
        while length % radix == 0 and length > 1:
            found.append(radix)
            length //= radix
    return tuple(found) if length == 1 else ()
