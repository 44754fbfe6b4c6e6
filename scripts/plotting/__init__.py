"""Pictures and tables of the benchmark's results."""


class PlotError(Exception):
    """Bad input, with its cause and remedy."""
