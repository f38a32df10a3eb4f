"""How a scorecard, a ranking and a policy show themselves."""

from os import PathLike

from causaldb.display import display


class Shown:
    question: str

    def summary(self) -> str:
        """Describe the result, as ``print`` does.

        Returns
        -------
        str
        """
        return display().summary(self)

    def report(self, path: str | PathLike[str] | None = None) -> str:
        """Make one self-contained HTML page.

        Parameters
        ----------
        path
            A file to write it to as well, ending in .html.

        Returns
        -------
        str
            The page.

        Examples
        --------
        >>> import causaldb
        >>> db = causaldb.connect("shop")
        >>> card = db.scorecard("Returned[U] <= Variant[U] FROM 'control' TO EACH?")
        >>> "coupon" in card.report("scorecard.html")
        True
        """
        return display().page(self, path)

    def __repr__(self) -> str:
        return self.summary()
