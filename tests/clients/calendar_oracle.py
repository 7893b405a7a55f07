"""Checks the ends of calendar periods against zoneinfo, on a server whose clock it steps."""

import calendar
import os
import random
import struct
import sys
import time
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import redis

ZONES = [
    "UTC",
    "Europe/Berlin",
    "America/New_York",
    "Asia/Tokyo",
    "Asia/Kathmandu",
    "Australia/Lord_Howe",
    "America/Sao_Paulo",
    "America/Havana",
    "America/St_Johns",
    "Pacific/Apia",
    "Pacific/Chatham",
    "Asia/Tehran",
    "Africa/Casablanca",
    "Antarctica/Troll",
    "America/Santiago",
    "Europe/Moscow",
]
UNITS = ["MINUTE", "HOUR", "DAY", "WEEK", "MONTH", "YEAR"]
# Past years, for which all tzdata versions agree.
MIN_TIMESTAMP, MAX_TIMESTAMP = (
    int(datetime(year, 1, 1, tzinfo=UTC).timestamp()) for year in (2009, 2022)
)


def is_period_start(unit, day, start):
    """Whether a `unit` period anchored at `start` begins on `day`, by comparing calendar fields."""
    same_date = day.day == min(start.day, calendar.monthrange(day.year, day.month)[1])
    return {
        "DAY": True,
        "WEEK": day.weekday() == start.weekday(),
        "MONTH": same_date,
        "YEAR": same_date and day.month == start.month,
    }[unit]


def get_period_end(unit, zone, anchor, now):
    start = datetime(2001, 1, 1) if anchor is None else datetime.fromtimestamp(anchor, zone)
    local = datetime.fromtimestamp(now, zone)
    if unit in ("MINUTE", "HOUR"):
        length = 60 if unit == "MINUTE" else 3600
        elapsed = (local.minute - start.minute) * 60 + local.second - start.second
        return now + length - elapsed % length
    day = date(local.year, local.month, local.day) - timedelta(days=2)
    while True:
        period_start = datetime.combine(day, start.time().replace(fold=0), zone).timestamp()
        if is_period_start(unit, day, start) and period_start > now:
            return int(period_start)
        day += timedelta(days=1)


def find_offset_transitions(zone):
    def get_offset(seconds):
        return datetime.fromtimestamp(seconds, zone).utcoffset()

    for day in range(MIN_TIMESTAMP, MAX_TIMESTAMP, 86400):
        if get_offset(day) != get_offset(day + 86400):
            yield next(t for t in range(day, day + 86401, 900) if get_offset(t) != get_offset(day))


def main():
    rng = random.Random(1)
    samples = [(rng.randrange(MIN_TIMESTAMP, MAX_TIMESTAMP), rng.choice(ZONES)) for _ in range(300)]
    for name in ZONES:
        for transition in find_offset_transitions(ZoneInfo(name)):
            samples += [
                (transition + rng.randrange(-max_delta, max_delta), name)
                for max_delta in (3600, 90000)
            ]
    client = redis.Redis.from_url(os.environ["REDIS_URL"])
    case_count = 0
    with open(sys.argv[1], "r+b", buffering=0) as clock_file:
        for timestamp, name in sorted(samples):
            os.pwrite(
                clock_file.fileno(), struct.pack("q", (timestamp - int(time.time())) * 1000), 0
            )
            time.sleep(0.002)
            # Anchors: 31 January, 29 February, and a time of day near the offset transition.
            anchors = [None, 1706700000, 1709200000, timestamp - 364 * 86400 + rng.randrange(7200)]
            cases = [(unit, anchor) for unit in UNITS for anchor in anchors]
            pipeline = client.pipeline(transaction=False)
            for unit, anchor in cases:
                options = ["TZ", name, "WITHINFO", *(["ANCHOR", anchor] if anchor else [])]
                pipeline.execute_command("RL.ALLOW", "k", unit, 1, *options).delete("k")
            for (unit, anchor), info in zip(cases, pipeline.execute()[::2], strict=True):
                refill, receipt = info[3:]
                expected = get_period_end(unit, ZoneInfo(name), anchor, receipt // 1000)
                assert receipt + refill == 1000 * expected, (name, unit, anchor, receipt, refill)
                case_count += 1
    print(case_count)


main()
