"""Prints each C function that CPython can call through a pointer, with the signature it expects.

A line has the function's name, its slot in the function table, and its numbers of parameters and
results. numpy serves to read the guest's own memory.
"""

import contextlib
import importlib
import sys
import sysconfig
import types
import warnings
from pathlib import Path

import numpy

# Each of these gives the parameters and results of the words of a C structure, in order. A dot is
# a word that is no function.
TYPE = """. . . . . . 10 . 21 31 . 11 . . . 11 31 11 21 31 . . . 31 11 31 . 11 11 . . . . . 31 31 . 31
    21 31 10 11 . . . . . 10 . 10 41"""
NUMBER = "21 21 21 21 21 31 11 11 11 11 11 21 21 21 21 21 11 . 11 21 21 21 21 31 21 21 21 21 21 21"
NUMBER += " 21 21 21 11 21 21"
# These are the tables that a type points to, by the position of the pointer.
TABLES = {
    10: "11 11 11 31",
    12: NUMBER,
    13: "11 21 21 21 . 31 . 21 21 21",
    14: "11 21 31",
    20: "31 20",
}
MODULE_DEFINITION = ". . . . . . . . . . 31 11 10"
PROPERTY = ". 21 31"
CONVENTION_BITS = 0x28F
PARAMETERS_OF_CONVENTION = {1: 2, 3: 3, 4: 2, 8: 2, 0x80: 3, 0x82: 4, 0x282: 5}


def words(address, count):
    interface = {"data": (address, True), "typestr": "<u4", "shape": (count,), "version": 3}
    return numpy.asarray(types.SimpleNamespace(__array_interface__=interface)).tolist()


def print_functions(name, address, layout):
    signatures = layout.split()
    for place, slot in enumerate(words(address, len(signatures)) if address else []):
        if slot and signatures[place] != ".":
            print(f"{name}[{place}]", slot, *signatures[place])


def print_method(name, definition):
    _, slot, flags = words(definition, 3)
    print(name, slot, PARAMETERS_OF_CONVENTION[flags & CONVENTION_BITS], 1)


def print_members(prefix, members):
    for key, member in list(members.items()):
        name = f"{prefix}.{key}"
        if isinstance(member, types.MethodDescriptorType | types.ClassMethodDescriptorType):
            print_method(name, words(id(member), 6)[5])
        elif isinstance(member, types.GetSetDescriptorType):
            print_functions(name, words(id(member), 6)[5], PROPERTY)
        elif type(member) is staticmethod:
            print_members(prefix, {key: member.__func__})
        elif isinstance(member, types.BuiltinFunctionType):
            print_method(name, words(id(member), 3)[2])


def subclasses(base):
    return {base}.union(*map(subclasses, type.__subclasses__(base)))


warnings.simplefilter("ignore")
site = Path(sysconfig.get_path("purelib"))
compiled = [str(file.relative_to(site)).partition(".")[0] for file in site.rglob("*.so")]
for name in [*sys.builtin_module_names, "bz2", "lzma", "compression.zstd", *compiled]:
    # A few modules can be imported only through their packages, which import them anyway.
    with contextlib.suppress(ImportError):
        importlib.import_module(name.replace("/", "."))

for kind in subclasses(object):
    name = f"{kind.__module__}.{kind.__name__}"
    print_functions(name, id(kind), TYPE)
    for place, layout in TABLES.items():
        print_functions(f"{name}[{place}]", words(id(kind), place + 1)[place], layout)
    print_members(name, vars(kind))
for name, module in list(sys.modules.items()):
    if isinstance(module, types.ModuleType):
        print_functions(name, words(id(module), 4)[3], MODULE_DEFINITION)
        print_members(name, vars(module))
