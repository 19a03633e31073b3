"""Rows that AVX2 and AVX-512 spell alike, but for their width in bits."""


def scale(bits: int) -> str:
    """The row `v_scale`, from the products of the even lanes and of the odd ones."""
    return f"""
        const vl odd_x = (vl)x >> 32, odd_multiplier = (vl)multiplier >> 32;
        const vl even = (vl)_mm{bits}_mul_epi32((__m{bits}i)x, (__m{bits}i)multiplier);
        const vl odd = (vl)_mm{bits}_mul_epi32((__m{bits}i)odd_x, (__m{bits}i)odd_multiplier);
        return v_shift_products(even, odd, shift);
        """
