"""The parts that look for slow programs beyond the first set: the survey, and the random layouts."""

import statistics

import layouts
import torch
from contest import TOLERANCE, Contest
from crew import rows_of
from report import timed
from survey import RANKINGS, SURVEY
from workloads import chosen

SLOW = 0.9  # of the best peer's speed
FLOAT32_TOLERANCE = 1e-3  # eager adds up a long strided axis one value after another


class SurveyContest(Contest):
    @staticmethod
    def labels_of(name, maker):
        return {"workload": name, "family": SURVEY[name][0]}

    def program(self, maker):
        return SURVEY[self.name][1](maker)

    def comparable(self, results):
        return (results[0], self.inputs[0].gather(-1, results[1])) if self.name in RANKINGS else results


class LayoutContest(Contest):
    rounds = 9

    @staticmethod
    def labels_of(seed, maker):
        program = layouts.generate(seed, maker)
        return {"seed": seed, "kinds": " ".join(program.kinds), "program": program.description}

    def program(self, maker):
        self.layout = layouts.generate(self.name, maker)
        rounded = TOLERANCE if self.layout.dtype == torch.bfloat16 else FLOAT32_TOLERANCE
        self.tolerance = rounded if layouts.ROUNDING & {*self.layout.kinds} else 0
        return self.layout.function(), self.layout.tensors(self.device)

    def comparable(self, results):
        """An arg-max is judged by the values that it picks, since rounding may settle a near tie either way."""
        if not self.layout.ranked:
            return results
        expression, axis = self.layout.ranked
        return self.layout.function(expression)(*self.inputs).gather(axis, results.unsqueeze(axis))


def summary(label, rows, name_column):
    """The geometric mean and the least of each ratio."""
    parts = []
    for column, form in (("% of copy", "{:.1f}% of copy"), ("x best peer", "{:.2f}x the best peer")):
        if column in rows[0]:
            mean, least = statistics.geometric_mean(row[column] for row in rows), min(rows, key=lambda row: row[column])
            parts.append(f"{form.format(mean)}, least {form.format(least[column]).split()[0]} ({least[name_column]})")
    return f"{label} ({len(rows)}): {'; '.join(parts)}"


def grouped(rows, column):
    """By each word in the column."""
    groups = {}
    for row in rows:
        for word in dict.fromkeys(row[column].split()):
            groups.setdefault(word, []).append(row)
    return groups


def survey(settings, only):
    rows = rows_of(SurveyContest, chosen(SURVEY, only), settings)
    return rows, [summary(family, members, "workload") for family, members in grouped(timed(rows), "family").items()]


def random_layouts(settings, seeds):
    """Slowest first, in the rows and in the notes on each kind of step."""
    ratio = "x best peer" if settings.peers else "% of copy"
    rows = sorted(rows_of(LayoutContest, seeds, settings), key=lambda row: row.get(ratio, 0))
    for row in rows:
        row["program"] = row.pop("program")  # the longest cell goes last
    good = timed(rows)
    notes = [summary("all", good, "seed")] if good else []
    if settings.peers:
        notes.append(f"{sum(row[ratio] < SLOW for row in good)} of {len(good)} under {SLOW}x the best peer")
    kinds = grouped(good, "kinds")
    order = sorted(kinds, key=lambda kind: statistics.geometric_mean(row[ratio] for row in kinds[kind]))
    return rows, notes + [summary(kind, kinds[kind], "seed") for kind in order]
