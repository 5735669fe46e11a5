"""Local time in the zone that `TZ` names.

`interpreter/local_time.c` asks this module for the zone's offset at a given time. The functions of
`time`, `datetime` and SQLite all get their answers that way.
"""

from __future__ import annotations

import functools
import io
import os
import re
import struct
import time
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

import _toolcell as host

_ZONES = "/usr/share/zoneinfo"
_EPOCH = datetime(1970, 1, 1)
_HOUR = 3600
_YEAR = 31_557_600
# The calendar repeats after 400 years. `datetime` has no room for times outside this span.
_CYCLE = 146_097 * 24 * _HOUR
_EARLIEST, _LATEST = -1960 * _YEAR, 8020 * _YEAR
# A zone that names a summer time and gives no dates for it follows the United States.
_DEFAULT_DATES = ",M3.2.0,M11.1.0"

# The C library keeps the address of each abbreviation, so none may ever be freed.
_abbreviations: dict[str, str] = {}


def _from_rule(rule: str) -> ZoneInfo:
    """Reads a POSIX rule such as `CET-1CEST`, by making it the whole of a zone file."""
    if "," not in rule and re.search(r"\d[A-Za-z<]", rule):
        rule += _DEFAULT_DATES
    # The counts say that there are no transitions, one kind of time and one byte of names.
    block = b"TZif2" + bytes(15) + struct.pack(">6l", 0, 0, 0, 0, 1, 1) + bytes(7)
    return ZoneInfo.from_file(io.BytesIO(block + block + f"\n{rule}\n".encode()))


def _find_zone(setting: str) -> tzinfo:
    setting = setting.removeprefix(":")
    try:
        with open(os.path.join(_ZONES, setting), "rb") as file:
            return ZoneInfo.from_file(file)
    except OSError as error:
        # An error without a number comes from a signal's handler, as an alarm's TimeoutError does.
        if error.errno is None:
            raise
    except ValueError:
        pass
    try:
        return _from_rule(setting)
    except ValueError:
        # Like glibc, this takes what it cannot read for UTC under another name.
        name = re.match("[A-Za-z]{3,}", setting)
        return timezone(timedelta(0), name[0] if name else "")


def _at(zone: tzinfo, seconds: int, is_local: int = False) -> tuple[bool, int, str]:
    """Returns whether a time is in summer, its offset from UTC and its zone's abbreviation."""
    if seconds < _EARLIEST:
        seconds = _EARLIEST + (seconds - _EARLIEST) % _CYCLE
    elif seconds > _LATEST:
        seconds = _LATEST - (_LATEST - seconds) % _CYCLE
    moment = (_EPOCH + timedelta(0, seconds)).replace(tzinfo=zone if is_local else UTC)
    moment = moment.astimezone(zone)
    offset, name = moment.utcoffset() or timedelta(0), moment.tzname() or ""
    return bool(moment.dst()), int(offset.total_seconds()), _abbreviations.setdefault(name, name)


def _describe(zone: tzinfo, seconds: int, is_local: int) -> tuple[bool, int, int, str]:
    is_summer, offset, name = _at(zone, seconds, is_local)
    other_offset = offset - _HOUR if is_summer else offset + _HOUR
    # Only `mktime` asks with a local time, and only it needs the offset of the other season.
    for quarters in (-1, 1, -2, 2) if is_local else ():
        was_summer, old_offset, _ = _at(zone, seconds + quarters * _YEAR // 4)
        if was_summer != is_summer:
            other_offset = old_offset
            break
    return is_summer, offset, other_offset, name


def tzset() -> None:
    """Makes the zone in `os.environ["TZ"]` the local one."""
    setting = os.environ.get("TZ", "")
    if setting in ("", "UTC"):
        host.set_time_zone(None)
        vars(time).update(timezone=0, altzone=0, daylight=0, tzname=("UTC", "UTC"))
        return
    zone = _find_zone(setting)
    host.set_time_zone(functools.partial(_describe, zone))
    january = int(time.time()) // _YEAR * _YEAR
    seasons = (_at(zone, january), _at(zone, january + _YEAR // 2))
    (_, winter, winter_name), (_, summer, summer_name) = sorted(seasons, key=lambda it: it[1])
    vars(time).update(timezone=-winter, altzone=-summer, daylight=int(winter != summer))
    vars(time)["tzname"] = (winter_name, summer_name)


def install() -> None:
    vars(time)["tzset"] = tzset
