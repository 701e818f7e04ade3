"""Seeded random rules, and streams of events to run them on.

A rule is marked `// any order` where the order of simultaneous rows follows from an engine's data
structures. Rules keep clear of the differences that docs/epl.md lists.
"""

import json
import random
from collections.abc import Callable, Iterator
from typing import Any

SCHEMAS = """\
create schema Reading(dev string, kind string, v double, n int, ts long);
create schema Door(dev string, isOpen boolean, ts long);
create schema Bound(dev string, lo double, hi double);
create schema Point(lat double, lon double);
create schema Fix(dev string, pos Point, tags string[]);
"""
NUMBERS = {"Reading": ["v", "n"], "Door": ["ts"], "Bound": ["lo", "hi"]}


def events(seed: int) -> Iterator[str]:
    """Ties, gaps and nulls. Doubles are halves, so that Esper's rounded sums are exact too."""
    rng = random.Random(seed)
    now = 1_767_225_600_000
    yield json.dumps({"time": now})
    for _ in range(160):
        now += rng.choice([0, 0, 250, 500, 500, 1000, 1000, 1000, 2000, 3000, 9000])
        event: dict[str, Any] = {"dev": rng.choice("aaabbcd")}
        (stream,) = rng.choices(["Reading", "Door", "Bound", "Fix"], [60, 20, 10, 10])
        if stream == "Reading":
            event |= {"kind": rng.choice(["temp", "temp", "hr", "Spo2"]), "n": rng.randrange(-2, 10)}
            event |= {"v": rng.randrange(-20, 200) / 2}
            event = {name: value for name, value in event.items() if rng.random() > 0.05} | {"ts": now}
        elif stream == "Door":
            event |= {"isOpen": rng.random() < 0.5, "ts": now}
        elif stream == "Bound":
            event |= {"lo": rng.randrange(30), "hi": rng.randrange(40, 90)}
        else:
            event |= {"pos": {"lat": 39.9 + rng.randrange(100) / 1e4, "lon": 116.4 + rng.randrange(100) / 1e4}}
            event |= {"tags": rng.sample(["bus", "taxi", "idle"], rng.randrange(4))}
        yield json.dumps({"time": now, "type": stream, "event": event})
    yield json.dumps({"time": now + 40_000})


class Rules:
    """Each public method from `expressions` on makes one family of rules."""

    def __init__(self, seed: int) -> None:
        self.rng = random.Random(seed)
        self.any_order = False
        self.in_every = False
        self.tags: list[tuple[str, str, bool]] = []

    def one(self, *choices: str) -> str:
        return self.rng.choice(choices)

    def maybe(self, chance: float, text: str) -> str:
        return text if self.rng.random() < chance else ""

    def some(self, most: int, make: Callable[[], str]) -> list[str]:
        return [make() for _ in range(self.rng.randint(1, most))]

    def count(self) -> int:
        return self.rng.randint(1, 6)

    def period(self) -> str:
        return self.one("1 sec", "2 sec", "3 sec", "5 sec", "8 seconds", "15 sec", "2500 msec")

    def columns(self, values: list[str]) -> str:
        return ", ".join(f"{value} as c{i}" for i, value in enumerate(values))

    def number(self, depth: int) -> str:
        if depth == 0:
            return self.one("v", "v", "n", "n", "3", "7L", "2.5", "40", "(ts % 7000)")
        a, b, truth = self.number(depth - 1), self.number(depth - 1), self.test()
        return self.one(
            f"({a} + {b})", f"({a} - {b})", f"({a} * {b})", f"({a} / {b})", f"({a} % 4)", f"(-n + {a})",
            f"coalesce({a}, {b})", f"min({a}, {b})", f"max({a}, {b})", f"cast({a}, {self.one('int', 'long', 'double')})",
            f"(case when {truth} then {a} else {b} end)", f"(case when {truth} then {a} end)",
            f"(case kind when 'hr' then {a} when 'temp' then {b} end)",
            f"Math.{self.one('abs', 'floor', 'ceil', 'signum', 'round', 'sqrt', 'log', 'sin', 'atan')}(v)",
            f"Math.{self.one('min', 'max', 'pow', 'atan2')}(v, n)", "Math.abs(n)", "kind.length()", "kind.indexOf('p')",
        )  # fmt: skip

    def text(self, depth: int) -> str:
        if depth == 0:
            return self.one("dev", "kind", "kind", "'hr'", "'a'")
        a, b = self.text(depth - 1), self.text(depth - 1)
        return self.one(
            f"({a} || {b})", f"coalesce({a}, {b})", f"cast({self.number(depth - 1).replace('log', 'abs')}, string)", "kind.toUpperCase()",
            "kind.substring(1)", "kind.substring(0, 2)", "kind.replace('p', ' ').trim()", "kind.toLowerCase()",
            f"(case when {self.test()} then {a} else {b} end)",
        )  # fmt: skip

    def truth(self, depth: int) -> str:
        a, b, text = self.number(depth), self.number(max(depth - 1, 0)), self.text(depth)
        negated = self.maybe(0.3, "not ")
        if depth > 0 and self.rng.random() < 0.4:
            return f"({negated}({self.truth(depth - 1)} {self.one('and', 'or')} {self.truth(depth - 1)}))"
        return "(" + self.one(
            f"{a} {self.one('<', '<=', '>', '>=', '=', '!=')} {b}", f"{a} > {b}", f"{a} is {negated}null",
            f"{a} {negated}between {b} and 50", f"{a} {negated}in {self.one('[', '(')}2:60{self.one(']', ')')}",
            f"{a} {negated}in (1, 3, {b})", f"{text} {self.one('=', '!=', '<', 'is', 'is not')} {self.text(0)}",
            f"{text} {negated}in ('a', 'hr')", f"{text} {negated}like '{self.one('t%', '_r', '%p_', 'a')}'",
            f"{text} {negated}regexp '[a-h].*'", f"kind.{self.one('contains', 'startsWith', 'endsWith', 'equals')}('hr')",
        ) + ")"  # fmt: skip

    def test(self, stream: str = "Reading", of: str = "") -> str:
        """A simple condition on one event."""
        if stream == "Door":
            return self.one(f"{of}isOpen", f"not {of}isOpen", f"{of}dev = 'a'")
        if stream == "Bound":
            return self.one(f"{of}hi > 55", f"{of}dev != 'a'")
        limit = self.rng.randrange(10, 80)
        return self.one(
            f"{of}v > {limit}", f"{of}v < {limit}", f"{of}kind = 'temp'", f"{of}n >= 3", f"{of}dev in ('a', 'b')"
        )

    def stream(self, name: str = "Reading") -> str:
        return name + self.maybe(0.3, f"({self.test(name)})")

    def sliding(self) -> str:
        return self.one(
            f"#length({self.count()})",
            f"#time({self.period()})",
            f".win:time({self.period()})",
            "#unique(dev)",
            "#lastevent",
        )

    def window(self) -> str:
        n, period = self.count(), self.period()
        inner = self.one(
            f"#length({n})", f".win:length({n})", f"#time({period})", f"#length_batch({n})", f"#time_batch({period})",
            f"#time_length_batch({period}, {n})", f"#ext_timed(ts, {period})", f"#ext_timed_batch(ts, {period})",
        )  # fmt: skip
        draw = self.rng.random()
        if draw < 0.55:
            return inner
        if draw < 0.7:
            self.any_order |= "time" in inner
            return "#groupwin(dev)" + inner.replace(".win:", "#")
        if draw < 0.85:
            return self.one(
                "#unique(dev)", ".std:unique(dev, kind)", "#firstunique(kind)", "#lastevent", "#firstevent", "#keepall",
                f"#time_batch({period}, 0L)", f"#time_batch({period}, 'FORCE_UPDATE')", "#groupwin(dev)#unique(kind)",
            )  # fmt: skip
        self.any_order = True
        return self.one(
            f"#time({period})#length({n})", f"#unique(dev)#time({period})", f"#length({n})#unique(kind)",
            f"#firstunique(dev)#time({period})", f"#groupwin(dev)#time({period})#length({n})",
        )  # fmt: skip

    def aggregate(self, of: str = "", ordered: bool = True) -> str:
        value = of + self.one("v", "v", "n")
        options = [
            "count(*)", f"count({value})", f"sum({value})", f"avg({value})", f"min({value})", f"max({value})",
            f"median({value})", f"count(distinct {of}kind)", f"sum(distinct {of}n)", f"max({of}kind)",
            f"{self.one('sum', 'avg', 'count', 'max')}({value}, filter: {self.test(of=of)})",
        ]  # fmt: skip
        if ordered:
            options += [
                f"first({value})",
                f"last({value})",
                f"window({of}n)",
                f"first({value}, 1)",
                "stddev(v + ts % 997)",
            ]
            options += [f"{self.one('minby', 'maxby')}({value}).ts", f"last({value}, filter: {self.test(of=of)})"]
        return self.rng.choice(options)

    def body(self, source: str, rate: str = "") -> str:
        """A select over readings, in one of the five shapes that Esper tells apart."""
        shape = self.one("plain", "total", "event", "group", "group", "grouped event")
        # Groups whose timers fire together take their turns in no particular order.
        is_split = "groupwin(dev)#time" in source
        shape = self.one("plain", "group", "grouped event") if is_split else shape
        values = (
            [] if shape == "plain" else self.some(3, lambda: self.aggregate(ordered="#" in source or ":" in source))
        )
        keys = self.one("dev", "dev, kind", "dev" if is_split else "kind") if "group" in shape else ""
        values += keys.split(", ") if keys else []
        values += ["v", "ts"] if shape in ("plain", "event", "grouped event") else []
        self.any_order |= bool(keys)
        having = self.test() if shape == "plain" else self.one("count(*) > 1", "avg(v) > 40", "sum(n) < 12")
        order = ""
        if shape == "plain" and not self.any_order:
            order = self.maybe(0.25, f" order by c0 {self.one('asc', 'desc')}, ts" + self.maybe(0.5, " limit 2"))
        head = self.one("", "", "irstream ", "irstream ", "rstream ") + self.maybe(0.08, "distinct ")
        where, having = self.maybe(0.25, " where " + self.test()), self.maybe(0.2, " having " + having)
        # Under `output last`, Esper judges the rest of a step by the group of the first row that fails `having`.
        if (
            shape == "grouped event"
            and "last" in rate
            and ("batch" in source or ("time" in source and "rstream" in head))
        ):
            having = ""
        return f"select {head}{self.columns(values)} from {source}{where}{keys and ' group by ' + keys}{having}{rate}{order}"

    def expressions(self) -> str:
        values = [self.number(2), self.number(1), self.text(2), self.truth(1), self.truth(2)]
        source = self.one("Reading", f"Reading where {self.truth(1)}", f"Reading({self.test()}, {self.test()})")
        return f"select {self.columns(values)} from {source}"

    def windows(self) -> str:
        return self.body(self.stream() + self.maybe(0.9, self.window()))

    def rates(self) -> str:
        mode = self.one("", "all", "first", "last", "snapshot")
        every = self.one(self.period(), self.period(), f"{self.count()} events")
        window = self.one("", f"#length({self.count()})", f"#time({self.period()})", "#length_batch(3)")
        return self.body(self.stream() + window, f" output {mode} every {every}")

    def lookbacks(self) -> str:
        window = self.one(
            f"#length({self.count()})", f"#time({self.period()})", "#length_batch(4)", "#groupwin(dev)#length(3)"
        )
        values = self.some(
            3, lambda: self.one("prev(v)", "prev(2, dev)", "prev(0, n)", "prior(1, v)", "prior(3, ts)", "prevcount(v)")
        )
        where = self.maybe(0.3, " where " + self.one("v > prev(1, v)", "v > prior(1, v)", self.test()))
        return f"select {self.one('', 'irstream ')}ts, {self.columns(values)} from {self.stream()}{window}{where}"

    def joins(self) -> str:
        self.any_order = True
        names = ["Reading", *self.some(2, lambda: self.one("Door", "Bound", "Reading"))]
        one_way = self.rng.random() < 0.3
        window = [self.one(self.sliding(), self.sliding(), "#length_batch(3)", "#time_batch(4 sec)") for _ in names]
        sides = [f"{self.stream(name)}{window[i]} s{i}" for i, name in enumerate(names)]
        if one_way:
            sides[0] = f"{self.stream()} s0 unidirectional"
        on = [f"s{self.rng.randrange(i)}.dev = s{i}.dev" for i in range(1, len(names))]
        where = [self.test(of="s0.")] if self.rng.random() < 0.3 else []
        values = [f"s{i}.{self.rng.choice(NUMBERS[name])}" for i, name in enumerate(names)]
        tail = ""
        if self.rng.random() < 0.5:
            kinds = [self.one("inner", "left outer", "right outer", "full outer") for _ in on]
            # Esper never pads the rows of an inner join with nulls.
            kinds[-1] = (
                "left outer" if kinds[0] == "inner" and kinds[1:] in (["right outer"], ["full outer"]) else kinds[-1]
            )
            source = sides[0] + "".join(
                f" {kind} join {side} on {test}" for kind, side, test in zip(kinds, sides[1:], on)
            )
        else:
            source = ", ".join(sides)
            where += [self.one(test, test, test, f"{values[0]} < {values[-1]}") for test in on]
            if self.rng.random() < 0.4:
                tail = self.maybe(0.5, " group by s0.dev")
                values = self.some(2, lambda: self.aggregate("s0.", ordered=False)) + (["s0.dev"] if tail else [])
        head = "" if one_way else self.one("", "irstream ")
        return f"select {head}{self.columns(values)} from {source}{' where ' * bool(where)}{' and '.join(where)}{tail}"

    def subquery(self, source: str) -> str:
        where = self.one(
            "", " where s.dev = r.dev", " where s.dev = r.dev and s.v > 30", " where s.n > 2", " where s.v < r.ts % 90"
        )
        rows = f"from {source} s{where}"
        # Under `any` and `all`, Esper counts a row whose `where` is null.
        certain = f"from {source} s" if "s.v" in where else rows
        return self.one(
            f"(select s.v {rows})", f"(select {self.aggregate('s.', ordered=False)} {rows})", f"exists (select * {rows})",
            f"(r.dev {self.maybe(0.5, 'not ')}in (select s.dev {rows}))",
            f"(r.ts % 90 {self.one('>', '<=')} {self.one('all', 'any')} (select s.v {certain}))",
        )  # fmt: skip

    def subqueries(self, outer: tuple[str, ...] = ("Reading(dev is not null)", "Door")) -> str:
        values = self.some(2, lambda: self.subquery(self.stream() + self.one(self.sliding(), "#length_batch(2)")))
        return f"select r.ts as ts, {self.columns(values)} from {self.one(*outer)} r"

    def named_windows(self) -> str:
        self.any_order = True
        window = self.one(self.sliding(), "#keepall", "#firstunique(dev)", f"#unique(dev)#time({self.period()})")
        match = self.one("w.dev = d.dev", "w.dev = d.dev and w.v > 40", "w.n < 3")
        change = self.one(
            "", f"on {self.stream('Door')} d delete from W w where {match};",
            f"on {self.stream('Door')} d update W w set n = w.n + 1, v = w.n * 2.0 where {match};",
            f"on Door d merge W w where {match} when matched and d.isOpen then delete when matched then update set n = n + 1 "
            "when not matched then insert select d.dev as dev, d.ts as ts, 0 as n;",
        )  # fmt: skip
        total = self.columns(self.some(2, lambda: self.aggregate("w.", ordered=False)))
        reader = self.one(
            f"select irstream * from {self.stream('W')}", f"select irstream {total} from W w",
            f"select w.dev as dev, {total} from W w group by w.dev", f"select {self.subquery('W').replace('r.ts', 'r.hi')} as c from Bound r",
            f"on Bound d select w.ts as ts, w.n as n from W w where {match}", f"on Bound d select {total} from W w where {match}",
            f"select w.ts as ts, d.hi as hi from Bound d unidirectional, W w where {match}",
            f"select irstream w.ts as ts, d.hi as hi from Bound#length(2) d, W w where {match}",
            "select dev, n from W output snapshot every 10 sec",
        )  # fmt: skip
        return f"create window W{window} as Reading;\ninsert into W select * from {self.stream()};\n{change}\n{reader}"

    def atom(self, streams: list[str], repeated: bool, tagged: bool = True) -> str:
        stream = self.rng.choice(streams)
        earlier = [tag for tag, _, is_array in self.tags if not is_array]
        tests = [self.test(stream)] if self.rng.random() < 0.6 else []
        if earlier and self.rng.random() < 0.5:
            tests.append(f"dev = {self.rng.choice(earlier)}.dev")
        atom = f"{stream}({', '.join(tests)})"
        if not tagged:
            return atom
        self.tags.append((f"t{len(self.tags)}", stream, repeated))
        return f"{self.tags[-1][0]}={atom}"

    def pattern(self, depth: int, streams: list[str], repeated: bool = False, guarded: bool = False) -> str:
        """Branches that wait at the same time get different streams, or one event could fit both."""
        # An `every` inside another doubles the partial matches with each match.
        kinds = ["atom", "->", "->", "within", "timer", "repeat"] + ["every", "distinct"] * (not self.in_every)
        kinds += ["and", "or", "not", "absence", "until"] * (len(streams) > 1)
        # When a guarded pattern fails by itself, Esper's guard fails it again later, and so restarts it twice.
        kinds = [kind for kind in kinds if not guarded or kind in ("atom", "->", "timer", "repeat", "and", "or")]
        kind = self.rng.choice(kinds) if depth else "atom"
        shuffled = self.rng.sample(streams, len(streams))

        def inner(among: list[str], is_repeated: bool = repeated) -> str:
            return self.pattern(depth - 1, among, is_repeated, guarded or kind == "within")

        match kind:
            case "->":
                return f"({inner(streams)} -> {inner(streams)})"
            case "and" | "or":
                return f"({inner(shuffled[1:])} {kind} {inner(shuffled[:1])})"
            case "not":
                return f"({inner(shuffled[1:])} and not {self.atom(shuffled[:1], repeated, tagged=False)})"
            case "absence":
                return f"(timer:interval({self.period()}) and not {self.atom(streams, repeated, tagged=False)})"
            case "within":
                return f"({inner(streams)} where timer:within({self.period()}))"
            case "timer":
                return f"({inner(streams)} -> timer:interval({self.period()}))"
            case "every":
                self.in_every = True
                return f"((every {inner(streams)}) where timer:within({self.period()}))"
            case "distinct" if not repeated:
                atom = self.atom(streams, repeated)
                keys = f"{self.tags[-1][0]}.dev{self.maybe(0.5, ', ' + self.period())}"
                return f"((every-distinct({keys}) {atom}) where timer:within(20 sec))"
            case "repeat":
                return f"([{self.rng.randint(2, 3)}] {inner(streams, True)})"
            case "until":
                bounds = self.one("", "", "[2:] ", "[:2] ", "[1:3] ")
                body, end = inner(shuffled[1:], True), self.one(inner(shuffled[:1]), "timer:interval(6100 msec)")
                # When a timer ends no repetitions, Esper gives those of the match before.
                bounds = "[1:] " if end.startswith("timer") and bounds in ("", "[:2] ") else bounds
                return f"({bounds}{body} until {end})"
        return self.atom(streams, repeated)

    def patterns(self) -> str:
        self.any_order = True
        streams = ["Reading", "Door", "Bound"]
        if self.rng.random() < 0.5:
            pattern = f"every {self.atom(streams, False)} -> {self.pattern(2, streams)}"
        else:
            self.in_every = self.rng.random() < 0.85
            pattern = "every " * self.in_every + self.pattern(self.rng.randint(1, 3), streams)
        values = ["1"]
        for tag, stream, is_array in self.tags:
            if f"{tag}=" in pattern:
                values += [f"{tag}{index}.{NUMBERS[stream][0]}" for index in (["[0]", "[1]"] if is_array else [""])]
        return f"select {self.columns(values)} from pattern [{pattern}]"

    def nearness(self) -> str:
        self.any_order = True
        radius = self.one("150", "400", "900", "a.pos.lat * 10", "b.pos.lat * 12")
        near = f"distance(a.pos.lat, a.pos.lon, b.pos.lat, b.pos.lon) < {radius}{self.maybe(0.3, ' and a.dev = b.dev')}"
        return "select a.pos.lat as x, b.pos.lon as y from " + self.one(
            f"Fix{self.sliding()} a, Fix#length(8) b where {near}",
            f"pattern [every a=Fix -> ({self.maybe(0.6, 'every ')}b=Fix({near})) where timer:within(90 sec)]",
        )

    def row_patterns(self) -> str:
        self.any_order = True
        names = "ABCD"[: self.rng.randint(2, 4)]
        quantifiers = [self.one("", "", "", "+", "*", "?", "+?", "*?", "{2}") for _ in names]
        # A reluctant quantifier at the end asks for no rows, and leaves the choice among matches open.
        quantifiers[-1] = quantifiers[-1].replace("*?", "*")
        steps = [name + quantifier for name, quantifier in zip(names, quantifiers)]
        if len(steps) > 2 and self.rng.random() < 0.25:
            steps[1:3] = [f"({steps[1]} | {steps[2]})"]
        measures = [
            f"{name}.ts"
            if quantifier in ("", "?")
            else self.one(f"count({name}.ts)", f"{name}[0].ts", f"last({name}.v)", f"sum({name}.n)")
            for name, quantifier in zip(names, quantifiers)
        ]
        tests = {
            name: self.one(self.test(of=name + "."), self.test(of=name + "."), f"{name}.v > prev({name}.v)")
            for name in names
        }
        if not quantifiers[0]:
            tests[names[-1]] = self.one(tests[names[-1]], f"{names[-1]}.v > A.v")
        options = self.maybe(0.15, " all matches") + self.maybe(
            0.4, " after match skip " + self.one("to next row", "to current row", "past last row")
        )
        window = self.maybe(0.25, self.one("#length(4)", f"#time({self.period()})"))
        partition, interval = self.maybe(0.6, "partition by dev "), self.maybe(0.2, " interval " + self.period())
        # Esper's partitions share one timer, which is late for a match that is due before those that already wait.
        if interval and (
            quantifiers[0] or len(steps) < len(names) or any(it not in ("*", "?") for it in quantifiers[1:])
        ):
            partition = ""
        # Of several rows that expire together, Esper may leave some in their partitions.
        window = "#length(5)" if partition and "time" in window else window
        return (
            f"select * from Reading{window} match_recognize ({partition}measures {self.columns(measures)}"
            f"{options} pattern ({' '.join(steps)}){interval} "
            f"define {', '.join(f'{name} as {test}' for name, test in tests.items())})"
        )

    def contexts(self) -> str:
        families: list[Callable[[], str]] = [self.windows, self.windows, self.rates, self.patterns, self.joins]
        families.append(lambda: self.subqueries(("Door",)))
        rule = self.rng.choice(families)()
        self.any_order = True
        used = [stream for stream in NUMBERS if stream in rule]
        partitioned = used[:1] + [stream for stream in used[1:] if self.rng.random() < 0.7]
        return f"create context C partition by {', '.join(f'dev from {it}' for it in partitioned)};\ncontext C {rule}"

    def chains(self) -> str:
        head = f"insert {self.one('', '', 'rstream ')}into S select dev, kind, v + 1 as v, n, ts from {self.stream()}{self.sliding()};\n"
        variable = "create variable double x = 30;\non Bound set x = " + self.one("lo", "(x + hi) % 80") + ";\n"
        return self.one(
            head + self.body(self.stream("S") + self.window()),
            variable
            + f"select ts, x from {self.one('Reading(v > x)', 'Reading where v > x', 'Reading#time_batch(5 sec)')}",
            "create expression f { (a, b) => a * 2 + b };\n" + f"select f({self.number(1)}, n) as c from Reading",
            ";\n".join(f"select ts from Reading({self.test()}, {self.test()})" for _ in range(12)),
        )


FAMILIES = {
    "expressions": 3, "windows": 6, "rates": 4, "lookbacks": 1, "joins": 3, "subqueries": 2, "named_windows": 3,
    "patterns": 5, "nearness": 1, "row_patterns": 3, "contexts": 2, "chains": 1,
}  # fmt: skip


def rule(seed: int, families: list[str]) -> tuple[str, str]:
    """A family's name, and the text of one of its rules."""
    rules = Rules(seed)
    (family,) = rules.rng.choices(families, [FAMILIES[name] for name in families])
    text = getattr(rules, family)()
    return family, f"{'// any order' if rules.any_order else ''}\n{SCHEMAS}\n{text};\n".lstrip()
