"""The parts of `scripts/pin`. Every path is under a root, which tests make up."""


class PinError(Exception):
    """A failure to show to the user, with its cause and remedy."""
