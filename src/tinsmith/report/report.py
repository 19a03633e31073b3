"""The report that a user holds: a program's figures, shown as text or, in a notebook, as HTML."""

from tinsmith.report import text
from tinsmith.report.figures import Figures


class Report(Figures):
    """Adds the two renderings to the figures, so that the renderers need not import this class."""

    def __repr__(self) -> str:
        return text.summary(self)

    def _repr_html_(self) -> str:
        from tinsmith.report.page import fragment

        return fragment(self)
