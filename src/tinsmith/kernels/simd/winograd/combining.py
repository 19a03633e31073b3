"""Writes the C that multiplies vectors by one of a transform's matrices, in few instructions."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from tinsmith.kernels.code import Code, Index
from tinsmith.kernels.element import Element
from tinsmith.kernels.simd.winograd.filtering import Matrix

_Terms = list[tuple[Fraction, str]]


@dataclass
class Combiner:
    """Writes weighted sums of values of the C type `vector`, and counts their instructions."""

    k: Code
    vector: str
    instructions: int = 0

    def let(self, value: str) -> str:
        return value if value.isidentifier() else self.k.let(f"const {self.vector}", "t", value)

    def apply(self, matrix: Matrix, values: Sequence[str], start: str | None = None) -> list[str]:
        """Returns `start + matrix @ values`. A value that no row needs is not evaluated.

        Neighbouring rows or columns that differ only in their signs share their work.
        """
        rows: list[_Terms] = [[(Fraction(1), start)] if start else [] for _ in matrix]
        columns = list(zip(*matrix, strict=True))
        for group in _pairs(columns):
            first, last = columns[group[0]], columns[group[-1]]
            if any(first):
                names = [self.let(values[j]) for j in group]
                if len(group) == 2:
                    names = [self.let(self._add(names[0], sign, names[1])) for sign in (1, -1)]
                for terms, a, b in zip(rows, first, last, strict=True):
                    terms += [(a, names[a != b])] if a else []
        results = []
        for group in [[i] for i in range(len(rows))] if start else _pairs(matrix):
            terms = rows[group[0]]
            if len(group) == 1:
                results.append(self._sum(terms))
                continue
            shared = [term for term in terms if term in rows[group[1]]]
            opposed = [term for term in terms if term not in shared]
            factor = min((c for c, _ in opposed), key=abs)
            if self.vector != "vf" and any(c % factor for c, _ in opposed):
                factor = Fraction(1)
            even = self.let(self._sum(shared))
            odd = self.let(self._sum([(c / factor, name) for c, name in opposed]))
            results += [self._add(even, factor, odd), self._add(even, -factor, odd)]
        return results

    def _sum(self, terms: _Terms) -> str:
        (factor, result), *others = sorted(terms, key=lambda term: term[0] != 1)
        if factor != 1:
            self.instructions += 1
            if self.vector == "vf":
                result = f"v_mul(v_splat({Element.FLOAT32.literal(float(factor))}), {result})"
            else:
                result = f"({'-' * (factor < 0)}({abs(factor)} * {result}))"
        for factor, name in others:
            result = self._add(result, factor, name)
        return result

    def _add(self, sum_: str, factor: Fraction | int, name: str) -> str:
        self.instructions += 1
        sign = "+" if factor > 0 else "-"
        if abs(factor) == 1 and self.vector == "vf":
            return f"v_{'add' if factor > 0 else 'sub'}({sum_}, {name})"
        if abs(factor) == 1:
            return f"({sum_} {sign} {name})"
        if self.vector == "vf":
            return f"v_fma(v_splat({Element.FLOAT32.literal(float(factor))}), {name}, {sum_})"
        return f"({sum_} {sign} {abs(factor)} * {name})"

    def two_passes(
        self,
        down: Matrix,
        across: Matrix,
        read: Callable[[int, Index], str],
        rows: Index,
        write: Callable[[Index, list[str]], None],
        start: str | None = None,
    ) -> None:
        """Transforms down each column of a patch, and then across each of its first `rows` rows."""
        k, height, width = self.k, len(down[0]), len(across[0])
        half = k.name("half")
        k.line(f"{self.vector} {half}[{len(down)}][{width}];")
        with k.loop("j", width) as j:
            column = [f"({self.vector}){read(i, j)}" for i in range(height)]
            for index, value in enumerate(self.apply(down, column)):
                k.line(f"{half}[{index}][{j}] = {value};")
        with k.loop("i", rows) as i:
            row = [f"{half}[{i}][{j}]" for j in range(width)]
            write(i, self.apply(across, row, start))


@functools.cache
def instructions(matrix: Matrix) -> int:
    """Returns how many arithmetic instructions a product with this matrix takes."""
    combiner = Combiner(Code(), "vf")
    combiner.apply(matrix, [f"x{j}" for j in range(len(matrix[0]))])
    return combiner.instructions


def _pairs(lines: Sequence[Sequence[Fraction]]) -> list[list[int]]:
    """Groups the indices of rows or columns, in twos where only some of their signs differ."""
    groups: list[list[int]] = []
    for i, line in enumerate(lines):
        is_free = groups and len(groups[-1]) == 1
        signs = {a / b if b else 0 for a, b in zip(lines[i - 1], line, strict=True) if a or b}
        if is_free and signs == {1, -1}:
            groups[-1].append(i)
        else:
            groups.append([i])
    return groups
