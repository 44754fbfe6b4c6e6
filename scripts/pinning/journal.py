"""Writes settings, and keeps what they were so that `restore` can put them back.

The journal is saved before the first write, so an interrupted `apply` can be undone.
It is under /run because a reboot resets the settings too.
"""

import json
import os
from pathlib import Path

from . import PinError
from .settings import Change
from .topology import read_attribute

JOURNAL = "run/ringweir-pin.json"


def apply(root: Path, changes: list[Change]) -> None:
    """Makes every change or none. The journal keeps a setting's oldest value."""
    earlier = _load(root)
    _save(root, {change.path: change.old for change in changes} | earlier)
    for done, change in enumerate(changes):
        try:
            _write(root / change.path, change.new)
        except OSError as error:
            for made in reversed(changes[:done]):
                _write(root / made.path, made.old)
            _save(root, earlier)
            raise PinError(
                f"cannot write {change.new} to /{change.path}: {error.strerror}. "
                "Nothing was changed. This needs root on the host, outside a "
                "container, and a driver that lets the setting change."
            ) from error


def changes_to_undo(root: Path) -> tuple[list[Change], list[str]]:
    """The way back, and a warning for each setting that is no longer there."""
    changes, warnings = [], []
    for path, original in reversed(_load(root).items()):
        current = read_attribute(root / path)
        if current is None:
            warnings.append(f"/{path} is gone; it was {original}")
        elif current != original:
            changes.append(Change(path, current, original))
    return changes, warnings


def restore(root: Path, changes: list[Change]) -> None:
    """Puts back all that it can. The rest stays in the journal for another try."""
    left, causes = {}, []
    for change in changes:
        try:
            _write(root / change.path, change.new)
        except OSError as error:
            left[change.path] = change.new
            causes.append(f"/{change.path} ({error.strerror})")
    _save(root, left)
    if causes:
        raise PinError(
            f"cannot restore {', '.join(causes)}. Run `pin restore` again as root."
        )


def _write(path: Path, value: str) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_TRUNC)
    try:
        os.write(descriptor, f"{value}\n".encode())
    finally:
        os.close(descriptor)


def _load(root: Path) -> dict[str, str]:
    path = root / JOURNAL
    try:
        originals = json.loads(path.read_text())
    except FileNotFoundError:
        return {}
    except ValueError:
        originals = None
    if not isinstance(originals, dict) or not all(
        isinstance(value, str) for value in originals.values()
    ):
        raise PinError(
            f"{path} is damaged. Mend it, or delete it to keep the present settings."
        )
    return originals


def _save(root: Path, originals: dict[str, str]) -> None:
    path = root / JOURNAL
    try:
        if originals:
            draft = path.with_suffix(".new")
            draft.write_text(json.dumps(originals, indent=2) + "\n")
            draft.replace(path)
        else:
            path.unlink(missing_ok=True)
    except OSError as error:
        raise PinError(
            f"cannot save {path}: {error.strerror}. Run as root, or with --dry-run."
        ) from error
