"""The units of `$UNITS`, as labels. They are the user's own text, and convert nothing."""

import re

from pkdsl.model.ir import Model

OF_ENDPOINT = "DV_"
"""`DV_2` has the unit of the endpoint whose `DVID`, `CMT` or flag is 2."""

_ALIKE = {
    **dict.fromkeys(("T", "TAD", "TMAX", "II", "DUR"), "TIME"),
    **dict.fromkeys(("Y", "PRED", "IPRED", "CMAX", "TROUGH"), "DV"),
    "DOSE": "AMT",
}


def unit_of(model: Model, name: str, endpoint: str = "") -> str:
    """The unit of a name of the model, a column's header, or a measure of exposure; or nothing.

    `endpoint` is the value that tells the observations apart, such as `2` for `DVID` 2.
    """
    units = dict(model.units)
    names = {column.header.upper(): column.name.upper() for column in model.columns}
    key = name.upper() if name.upper() in units else names.get(name.upper(), name.upper())
    if key == "AUC" and key not in units:
        level, time = unit_of(model, "DV", endpoint), unit_of(model, "TIME")
        return _product(level, time) if level and time else ""
    key = key if key in units else _ALIKE.get(key, key)
    return units.get(f"{OF_ENDPOINT}{endpoint.upper()}" * (key == "DV"), units.get(key, ""))


def with_unit(label: str, unit: str) -> str:
    """`Time (h)`. A label that already ends in its unit stays as it is."""
    has_it = re.search(rf"[(\[]{re.escape(unit)}[)\]]$", label)
    return f"{label} ({unit})" if unit and not has_it else label


def labelled(model: Model, name: str, label: str = "", endpoint: str = "") -> str:
    """The label, or else the name itself, with the name's unit."""
    return with_unit(label or name, unit_of(model, name, endpoint))


def data_units(model: Model) -> str:
    """A line for a table's heading: `TIME in h, DV in mg/L`."""
    given = ((name, unit) for name, unit in model.units if re.fullmatch(r"TIME|AMT|DV(_.*)?", name))
    return ", ".join(f"{name} in {unit}" for name, unit in given if unit)


def _product(level: str, time: str) -> str:
    """`mg·h/L` for `mg/L` and `h`."""
    amount, stroke, volume = level.partition("/")
    return f"{amount}·{time}{stroke}{volume}"
