"""Rows that AVX2 and AVX-512 spell alike, but for their width in bits."""

import numpy as np

from tinsmith.kernels.view import Array


def shuffle_differences(entries: Array) -> Array:
    """For x86's shuffle, which picks one of 16 bytes, or gives 0 for a negative index.

    An index goes down by 16 from row to row of its half, so it picks from each row up to its own.
    Each row is stored as its difference from the last, and those picks add up to the entry.
    """
    rows = entries.reshape(2, 8, 16)
    return np.ravel(np.concatenate([rows[:, :1], rows[:, 1:] ^ rows[:, :-1]], 1))


def shuffle_lookup(bits: int, spread: str) -> str:
    """The row for `shuffle_differences`, given the intrinsic that repeats 16 bytes."""
    return f"""
        __m{bits}i low = (__m{bits}i)bytes, high = (__m{bits}i)(bytes ^ ~0x7f7f7f7f);
        const __m{bits}i down = (__m{bits}i)vi_splat(0x10101010);
        vi result = {{0}};
        _Pragma("GCC unroll 8") for (int i = 0; i < 8; ++i) {{
            const __m128i *row = (const __m128i *)table + i;
            result ^= (vi)_mm{bits}_shuffle_epi8({spread}(_mm_loadu_si128(row)), low);
            result ^= (vi)_mm{bits}_shuffle_epi8({spread}(_mm_loadu_si128(row + 8)), high);
            low = _mm{bits}_subs_epi8(low, down);
            high = _mm{bits}_subs_epi8(high, down);
        }}
        return result;
        """


def scale(bits: int) -> str:
    """The row `v_scale`, from the products of the even lanes and of the odd ones."""
    return f"""
        const vl odd_x = (vl)x >> 32, odd_multiplier = (vl)multiplier >> 32;
        const vl even = (vl)_mm{bits}_mul_epi32((__m{bits}i)x, (__m{bits}i)multiplier);
        const vl odd = (vl)_mm{bits}_mul_epi32((__m{bits}i)odd_x, (__m{bits}i)odd_multiplier);
        return v_shift_products(even, odd, shift);
        """
