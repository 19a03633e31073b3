"""The loop nests of wide SIMD and of plain C. Each is written once, over `Lanes`."""
