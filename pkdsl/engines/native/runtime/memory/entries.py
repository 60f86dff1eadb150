"""A structured array as a bare pointer, which is indexed like the array.

numba passes an array to a routine as seven words, and a plan has five arrays: passing them took
longer than scheduling did.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import from_dtype, types
from numba.extending import lower_builtin, models, register_model, type_callable

from pkdsl.engines.events.plan import Entries, Entry, dtype_of
from pkdsl.engines.native.runtime.memory.vectors import Address, builtin


class _Entries(types.Type):
    def __init__(self, record: Any) -> None:
        self.record = record
        super().__init__(f"Entries({record})")


@register_model(_Entries)
class _EntriesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Entries) -> None:
        super().__init__(manager, kind, manager[kind.record].get_value_type())


@type_callable(operator.getitem)
def _type_get(context: Any) -> Any:
    return lambda entries, index: entries.record if isinstance(entries, _Entries) else None


@lower_builtin(operator.getitem, _Entries, types.Integer)
def _get(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(values[0], [values[1]])


@type_callable(operator.setitem)
def _type_set(context: Any) -> Any:
    return lambda entries, index, entry: types.none if isinstance(entries, _Entries) else None


@lower_builtin(operator.setitem, _Entries, types.Integer, types.Record)
def _set(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    builder.store(builder.load(values[2]), builder.gep(values[0], [values[1]]))
    return context.get_dummy_value()


@builtin
def first_entry(typing_context: Any, array: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.make_array(array)(context, builder, values[0]).data

    return _Entries(array.dtype)(array), lower


def entries_at(kind: type[Entry]) -> Callable[[Address], Entries[Entry]]:
    """A function from an address (see `vectors`) to the entries of this kind that lie there."""
    entries = _Entries(from_dtype(dtype_of(kind)))

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.shl(values[0], ir.IntType(64)(3))
        return builder.inttoptr(address, context.get_value_type(entries))

    return builtin(lambda typing_context, address: (entries(types.int64), lower))
