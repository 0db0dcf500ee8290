"""Where a model's external data may lie. A model must not make us read other files."""

from __future__ import annotations

import os
from pathlib import Path

from lanewise.onnx.structure import ModelError


def external_path(subject: str, location: str, model_path: Path | None) -> Path:
    if model_path is None:
        raise ModelError(f"{subject} is in {location!r}; expected a path to load the model from")
    if not location or "\0" in location:
        raise ModelError(f"{subject} has the location {location!r}; expected a file's name")
    folder = Path(os.path.realpath(model_path.parent))
    if os.path.isabs(location) or not Path(os.path.abspath(folder / location)).is_relative_to(
        folder
    ):
        raise ModelError(
            f"{subject} is in {location!r}, outside the model's folder; "
            f"expected a relative path that stays inside {folder}"
        )
    path = Path(os.path.realpath(folder / location))
    allowed = _link_targets(folder, Path(os.path.realpath(model_path)).parent)
    if not any(path.is_relative_to(each) for each in allowed):
        raise ModelError(
            f"{subject} is in {location!r}, a link to {path}, outside the model's folder; "
            f"expected a file inside {' or '.join(map(str, allowed))}"
        )
    if not os.path.isfile(path):
        raise ModelError(f"{subject} is missing; expected the file {folder / location}")
    return path


def _link_targets(folder: Path, real_folder: Path) -> list[Path]:
    """The folders that links may lead into. If the model is a link too, as in a download cache,
    that is the tree which holds both it and its real file."""
    if real_folder == folder:
        return [folder]
    tree = next((up for up in (folder, *folder.parents) if real_folder.is_relative_to(up)), None)
    # Hugging Face has blobs for each repository, beside its snapshots, and for the whole cache.
    owners = [up for each in folder.parents if each.name == "snapshots" for up in each.parents[:2]]
    blobs = [Path(os.path.realpath(owner / "blobs")) for owner in owners]
    return [tree or real_folder, *(each for each in blobs if each.name == "blobs")]
