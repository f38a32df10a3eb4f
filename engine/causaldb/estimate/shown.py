"""How a scorecard, a ranking and a policy show themselves."""

from os import PathLike

from causaldb.display import display


class Shown:
    question: str

    def summary(self) -> str:
        return display().summary(self)

    def report(self, path: str | PathLike[str] | None = None) -> str:
        """One self-contained HTML page, which is also written to `path`."""
        return display().page(self, path)

    def __repr__(self) -> str:
        return self.summary()
