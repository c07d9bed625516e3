"""The file format of a saved fit: JSON with a version, a checksum and the arrays' exact bytes."""

import base64
import hashlib
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from xpfit._data.array import to_host
from xpfit._data.rows import Labels
from xpfit._errors import Status
from xpfit._files import replacing

VERSION = 1
_FIELDS = (
    *("coef", "intercept", "loss", "status", "ridge"),
    *("rank", "condition", "history", "epochs", "cv_error"),
)


class Saved(NamedTuple):
    fields: dict[str, Any]  # those of a Fit
    recipe: Any = None  # how the command line made its columns from a file's


def write(path: str | os.PathLike[str], saved: Saved) -> None:
    content = {
        "fields": {name: _encoded(saved.fields[name]) for name in _FIELDS},
        **saved.fields["labels"]._asdict(),
        "has_intercept": saved.fields["has_intercept"],
        "recipe": saved.recipe,
    }
    document = {"format": "xpfit", "version": VERSION, "sha256": _checksum(content), "fit": content}
    with replacing(path) as draft:
        draft.write_text(json.dumps(document) + "\n", encoding="ascii")


def read(path: str | os.PathLike[str]) -> Saved:
    with Path(path).open("rb") as file:
        opening = file.read(256)
        if b'"xpfit"' not in opening:
            raise ValueError(f"{path} is not a saved xpfit fit, or is damaged")
        text = opening + file.read()
    try:
        document = json.loads(text)
        if (version := document["version"]) <= VERSION:
            return _saved(document)
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None
    raise ValueError(
        f"{path} has format version {version}, newer than the {VERSION} that this xpfit reads; "
        "upgrade xpfit"
    )


def _saved(document: dict[str, Any]) -> Saved:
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
    fields |= {"labels": labels, "has_intercept": content["has_intercept"]}
    return Saved(fields, content["recipe"])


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
