"""A posterior, some settings and some tables as one netCDF file in ArviZ's layout, with no pickle.

The reference page describes the format. Format 2 added the setting `window` and the table
`covariates` to format 1, and quotes any "/" in a variable's name.
"""

import json
import os
import shutil
from contextlib import suppress
from importlib.metadata import version
from io import BytesIO
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from uuid import uuid4

import numpy as np
import pandas as pd

FORMAT = 2


def write(path: Path, posterior: Any, settings: dict, tables: dict[str, pd.DataFrame]) -> None:
    """Write beside `path` and then rename, so that a failure leaves any older file whole."""
    import h5netcdf
    import xarray as xr

    if not path.parent.is_dir() or path.is_dir():
        raise ValueError(f"path must name a file in a folder that exists; got {str(path)!r}.")
    documents = {name: [_encode(*item) for item in table.items()] for name, table in tables.items()}
    texts = xr.Dataset()
    for name, document in ({"settings": settings} | documents).items():
        texts[name] = f"{name}_byte", np.frombuffer(to_json(document).encode(), np.uint8)
        texts[name].encoding = {"zlib": True, "complevel": 1}
    observed = {x: ("trial", tables["trials"][x].astype(float)) for x in ("rt", "correct")}
    quoted = {name: name.replace("%", "%25").replace("/", "%2F") for name in posterior}
    groups = {
        "posterior": posterior.rename(quoted).assign_attrs(inference_library="ruletask"),
        "observed_data": xr.Dataset(observed),
        "ruletask": texts,
    }
    # HDF5 can crash when a disk fills, so it writes to memory. This version of it has checksums.
    with h5netcdf.File(memory := BytesIO(), "w", libver=("v110", "v110")) as file:
        file.attrs.update(ruletask_format=FORMAT, ruletask_version=version("ruletask"))
        for name, group in groups.items():
            checked = {key: group[key].encoding | {"fletcher32": True} for key in group}
            group.dump_to_store(xr.backends.H5NetCDFStore(file, name, "w"), encoding=checked)
    draft = path.with_name(f".{uuid4().hex}.part")
    try:
        with draft.open("wb") as written:
            if path.exists():
                shutil.copymode(path, draft)
            written.write(memory.getbuffer())
            written.flush()
            os.fsync(written.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read(path: Path) -> tuple[Any, dict, dict[str, pd.DataFrame]]:
    """The posterior, the settings and the tables."""
    import xarray as xr

    if not path.is_file():
        raise FileNotFoundError(f"There is no file {str(path)!r}.")
    memory = BytesIO(path.read_bytes())
    try:
        with xr.open_datatree(memory, engine="h5netcdf") as file:
            found, writer = int(file.attrs["ruletask_format"]), file.attrs["ruletask_version"]
            if found <= FORMAT:
                posterior = file["posterior"].to_dataset().load().drop_encoding()
                parts = {k: json.loads(x.to_numpy().tobytes()) for k, x in file["ruletask"].items()}
                settings = parts.pop("settings")
                tables = {name: pd.DataFrame(dict(map(_decode, x))) for name, x in parts.items()}
                return posterior.rename({x: unquote(str(x)) for x in posterior}), settings, tables
    except (OSError, KeyError, ValueError, TypeError, AttributeError, RuntimeError) as error:
        raise ValueError(f"{path.name} is damaged, or is not a saved ruletask fit.") from error
    raise ValueError(
        f"{path.name} was saved by a newer ruletask ({writer}) in format {found}; this version "
        f"reads up to format {FORMAT}. Upgrade ruletask to open it."
    )


def to_json(document: Any) -> str:
    """JSON, with whatever it does not know as text."""
    return json.dumps(document, default=_plain)


def _encode(name: Any, column: pd.Series) -> dict[str, Any]:
    """A column with its type and every digit; pandas' own JSON keeps only 15."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        categories = _encode(None, column.cat.categories.to_series())
        coded = {"dtype": "category", "categories": categories, "ordered": column.cat.ordered}
        return {"name": name, "values": column.cat.codes.tolist(), **coded}
    values = column.astype(object).where(column.notna(), None).tolist()
    return {"name": name, "dtype": str(column.dtype), "values": values}


def _decode(column: dict[str, Any]) -> tuple[Any, Any]:
    name, dtype, values = column["name"], column["dtype"], column["values"]
    name = tuple(name) if isinstance(name, list) else name
    # A type that pandas cannot build again by its name, such as Arrow's category, is inferred.
    with suppress(TypeError, ValueError, ImportError, NotImplementedError):
        if dtype == "category":
            categories, codes = _decode(column["categories"])[1], values
            values = pd.Series(categories).reindex(codes).tolist()
            return name, pd.Categorical.from_codes(codes, categories, column["ordered"])
        if dtype.startswith("interval"):
            kind = pd.IntervalDtype(dtype)
            ends = [pd.array([x and x[side] for x in values], kind.subtype) for side in (0, 1)]
            return name, pd.arrays.IntervalArray.from_arrays(*ends, dtype=kind)
        return name, pd.Series(values, dtype=dtype)
    return name, pd.Series(values, dtype="category" if dtype.startswith("dictionary") else None)


def _plain(value: Any) -> Any:
    """What JSON keeps of a value that it does not know."""
    if isinstance(value, pd.Interval):
        return [value.left, value.right, value.closed]
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)
