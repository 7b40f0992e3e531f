"""What one would write in place of `penstock replay`: 60 requests a minute for each address.

It does the same work: it puts lines back in order, decides each request by a sliding window, and
reports who was refused and when, each address's peak, and the outcomes over time.

Usage: plain.py LOG
"""

import heapq
import json
import re
import sys
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import lru_cache

LIMIT = 60
PERIOD = 60
REORDER = 100_000
LINE = re.compile(rb'(\S+) \S+ \S+ \[([^]]+)\] "[A-Z]+ \S+ [^"]*" \d{3} ')

Request = tuple[int, bytes]


@lru_cache(maxsize=1024)
def seconds(stamp: bytes) -> int:
    return int(datetime.strptime(stamp.decode(), "%d/%b/%Y:%H:%M:%S %z").timestamp())


def in_order(lines: Iterable[bytes]) -> Iterator[Request]:
    held: list[Request] = []
    for line in lines:
        if match := LINE.match(line):
            request = (seconds(match[2]), match[1])
            if len(held) < REORDER:
                heapq.heappush(held, request)
            else:
                yield heapq.heappushpop(held, request)
    yield from sorted(held)


def replay(requests: Iterable[Request]) -> dict[str, object]:
    asked: defaultdict[bytes, deque[int]] = defaultdict(deque)
    granted: defaultdict[bytes, deque[int]] = defaultdict(deque)
    peaks: Counter[bytes] = Counter()
    refusals: Counter[bytes] = Counter()
    first_refused: dict[bytes, int] = {}
    last_refused: dict[bytes, int] = {}
    timeline: Counter[tuple[int, bool]] = Counter()

    for time, address in requests:
        recent = asked[address]
        recent.append(time)
        while recent[0] <= time - PERIOD:
            recent.popleft()
        if len(recent) > peaks[address]:  # noqa: PLR1730 (max() would be slower)
            peaks[address] = len(recent)

        window = granted[address]
        while window and window[0] <= time - PERIOD:
            window.popleft()
        allowed = len(window) < LIMIT
        if allowed:
            window.append(time)
        else:
            refusals[address] += 1
            first_refused.setdefault(address, time)
            last_refused[address] = time
        timeline[time // 60, allowed] += 1

    return {
        "requests": timeline.total(),
        "refused": refusals.total(),
        "mostRefused": [
            (address.decode(), count, first_refused[address], last_refused[address])
            for address, count in refusals.most_common(10)
        ],
        "peaks": [(address.decode(), peak) for address, peak in peaks.most_common(10)],
        "timeline": sorted(timeline.items()),
    }


if __name__ == "__main__":
    with open(sys.argv[1], "rb") as log:
        print(json.dumps(replay(in_order(log))))
