"""The file format of a saved fit: JSON with a version, a checksum and the arrays' exact bytes."""

import base64
import hashlib
import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from xpfit._data.array import to_host
from xpfit._data.rows import Labels
from xpfit._errors import Status
from xpfit._files import replacing
from xpfit._model.fit import FIELDS, Fit

VERSION = 1


def save(fit: Fit, path: str | os.PathLike[str], recipe: Any = None) -> None:
    """``recipe`` says how the command line made the columns from a file's."""
    content = {
        "fields": {name: _encoded(getattr(fit, name)) for name in FIELDS},
        **fit.labels._asdict(),
        "has_intercept": fit.has_intercept,
        "recipe": recipe,
    }
    document = {"format": "xpfit", "version": VERSION, "sha256": _checksum(content), "fit": content}
    with replacing(path) as draft:
        draft.write_text(json.dumps(document) + "\n", encoding="ascii")


def load(path: str | os.PathLike[str]) -> Fit:
    """Read a fit that `Fit.save` wrote. Its arrays are NumPy's, and it predicts on any backend."""
    return load_with_recipe(path)[0]


def load_with_recipe(path: str | os.PathLike[str]) -> tuple[Fit, Any]:
    with Path(path).open("rb") as file:
        opening = file.read(256)
        if b'"xpfit"' not in opening:
            raise ValueError(f"{path} is not a saved xpfit fit, or is damaged")
        text = opening + file.read()
    try:
        document = json.loads(text)
        if (version := document["version"]) <= VERSION:
            return _fit_of(document)
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None
    raise ValueError(
        f"{path} has format version {version}, newer than the {VERSION} that this xpfit reads; "
        "upgrade xpfit"
    )


def _fit_of(document: dict[str, Any]) -> tuple[Fit, Any]:
    content = document["fit"]
    if (document["format"], document["version"]) != ("xpfit", 1):
        raise ValueError("its format is unknown")
    if document["sha256"] != _checksum(content):
        raise ValueError("its checksum does not match")
    fields = {name: _decoded(value) for name, value in content["fields"].items()}
    if np.ndim(fields["status"]) == 0:
        fields["status"] = Status(int(fields["status"]))
    columns, targets = (content[key] and tuple(content[key]) for key in ("columns", "targets"))
    labels = Labels(columns, targets, content["several_targets"])
    return Fit(**fields, labels=labels, has_intercept=content["has_intercept"]), content["recipe"]


def _checksum(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _encoded(value: Any) -> Any:
    if value is None or (isinstance(value, int | float) and not isinstance(value, np.generic)):
        return value
    array = to_host(value)
    array = array.astype(array.dtype.newbyteorder("<"))
    data = base64.b64encode(array.tobytes()).decode()
    return {"dtype": array.dtype.name, "shape": list(array.shape), "base64": data}


def _decoded(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    dtype = np.dtype(value["dtype"])
    array = np.frombuffer(base64.b64decode(value["base64"]), dtype.newbyteorder("<"))
    return array.astype(dtype).reshape(value["shape"])[()]
