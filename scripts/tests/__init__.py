"""Tests of the scripts. None touches the host that runs it."""
