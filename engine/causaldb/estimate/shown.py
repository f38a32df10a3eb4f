"""How a scorecard, a ranking and a policy show themselves."""

from os import PathLike


class Shown:
    question: str

    def summary(self) -> str:
        from causaldb.report.sheets import sheet

        return str(sheet(self))

    def report(self, path: str | PathLike[str] | None = None) -> str:
        """One self-contained HTML page, which is also written to `path`."""
        from causaldb.report.page import sheet_report

        return sheet_report(self, path)

    def __repr__(self) -> str:
        return self.summary()
