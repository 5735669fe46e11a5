"""Managers, whose objects live in this interpreter and are reached only through proxies.

As with a real manager, a proxy copies each argument and result.
"""

from __future__ import annotations

import array
import itertools
import queue
import threading
from collections.abc import Callable, Iterator, MappingView, MutableMapping, MutableSequence
from types import GenericAlias, SimpleNamespace
from typing import Any, Self

from toolcell_wasi import unsupported
from toolcell_wasi.processes.workers import copied

__all__ = ["BaseManager", "BaseProxy", "SyncManager"]

# A pickled proxy is its number in this table.
_proxies: dict[int, BaseProxy] = {}
_numbers = itertools.count()


def _find_proxy(number: int) -> BaseProxy:
    return _proxies[number]


class BaseProxy:
    __class_getitem__: Any = classmethod(GenericAlias)

    def __init__(self, target: Any) -> None:
        self._target = target
        self._number = next(_numbers)
        _proxies[self._number] = self

    def _callmethod(self, name: str, args: Any = (), kwds: Any = None) -> Any:
        args, kwds = copied((args, kwds or {}))
        result = getattr(self._target, name)(*args, **kwds)
        if result is self._target:
            return self
        is_view = isinstance(result, MappingView | Iterator)
        return copied(list(result) if is_view else result)

    def _getvalue(self) -> Any:
        return copied(self._target)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not callable(getattr(self._target, name, None)):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return lambda *args, **kwds: self._callmethod(name, args, kwds)

    def __reduce__(self) -> Any:
        return _find_proxy, (self._number,)

    def __deepcopy__(self, memo: Any) -> Any:
        return self._getvalue()

    def __str__(self) -> str:
        return repr(self._target)


def _proxy_type(name: str, special_methods: str) -> Any:
    def forwarded(method: str) -> Callable[..., Any]:
        return lambda self, *args: self._callmethod(method, args)

    methods = {f"__{word}__": forwarded(f"__{word}__") for word in special_methods.split()}
    return type(name, (BaseProxy,), {**methods, "__module__": __name__})


_ITEMS = "contains delitem getitem len setitem"
ListProxy = _proxy_type("ListProxy", f"{_ITEMS} add iadd imul mul rmul")
DictProxy = _proxy_type("DictProxy", f"{_ITEMS} ior or ror")
SetProxy = _proxy_type("SetProxy", "and contains iand ior isub ixor len or sub xor ge gt le lt")
ArrayProxy = _proxy_type("ArrayProxy", "getitem len setitem")
DictProxy.__iter__ = SetProxy.__iter__ = lambda self: iter(self._callmethod("__iter__"))
MutableSequence.register(ListProxy)
MutableMapping.register(DictProxy)


class AcquirerProxy(BaseProxy):
    def __enter__(self) -> Any:
        return self._target.acquire()

    def __exit__(self, *exception: object) -> None:
        self._target.release()

    def wait_for(self, predicate: Any, timeout: float | None = None) -> Any:
        return self._target.wait_for(predicate, timeout)


class NamespaceProxy(BaseProxy):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return copied(getattr(self._target, name))

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            super().__setattr__(name, value)
        else:
            setattr(self._target, name, copied(value))

    def __delattr__(self, name: str) -> None:
        delattr(self._target, name)


class ValueProxy(NamespaceProxy):
    def get(self) -> Any:
        return self.value

    def set(self, value: Any) -> None:
        self.value = value


class Namespace(SimpleNamespace):
    pass


class Value:
    def __init__(self, typecode: Any, value: Any, lock: bool = True) -> None:
        self._typecode, self.value = typecode, value

    def __repr__(self) -> str:
        return f"Value({self._typecode!r}, {self.value!r})"


class BaseManager:
    get_server = connect = unsupported.network

    def __init__(self, *args: Any, **options: Any) -> None:
        """Takes an address and a key, which matter only to a server."""

    def start(self, initializer: Any = None, initargs: Any = ()) -> None:
        if initializer is not None:
            raise NotImplementedError("in the WASI sandbox, a manager has no process to initialize")

    def shutdown(self) -> None:
        pass

    def join(self, timeout: float | None = None) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    @classmethod
    def register(
        cls, typeid: str, callable: Any = None, proxytype: Any = None, exposed: Any = None
    ) -> None:
        def create(self: BaseManager, /, *args: Any, **kwds: Any) -> Any:
            args, kwds = copied((args, kwds))
            special = " ".join(name[2:-2] for name in exposed or () if name.startswith("__"))
            kind = proxytype or _proxy_type(f"AutoProxy[{typeid}]", special)
            return kind(callable(*args, **kwds))

        setattr(cls, typeid, create)


class SyncManager(BaseManager):
    pass


for _name in ("Lock", "RLock", "Semaphore", "BoundedSemaphore", "Condition"):
    SyncManager.register(_name, getattr(threading, _name), AcquirerProxy)
for _name, _make, _proxy in [
    ("Array", lambda code, items, lock=True: array.array(code, items), ArrayProxy),
    ("Barrier", threading.Barrier, BaseProxy),
    ("Event", threading.Event, BaseProxy),
    ("JoinableQueue", queue.Queue, BaseProxy),
    ("Namespace", Namespace, NamespaceProxy),
    ("Queue", queue.Queue, BaseProxy),
    ("Value", Value, ValueProxy),
    ("dict", dict, DictProxy),
    ("list", list, ListProxy),
    ("set", set, SetProxy),
]:
    SyncManager.register(_name, _make, _proxy)
