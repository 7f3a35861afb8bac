"""The statistics, the table and the checks of perf/compare, on fixed input."""

import dataclasses
import unittest
from collections.abc import Sequence
from pathlib import Path

from comparison import results, table
from comparison.cases import LATENCY, Case
from comparison.measure import Job, alternate
from comparison.perftest import microseconds
from comparison.processes import Failure, lines_of
from comparison.results import COUNTS, EXTRAS, Cell, Record, Spread
from comparison.stack import REBOUND, STOCK, Stack, check_log
from comparison.tiers import EMULATOR


def rounds(*pairs: tuple[float, float], tier: str = "emulator") -> list[Record]:
    return [Record("Latency", "ping", tier, "1.22.0", "µs", *pair, at_most=1.03) for pair in pairs]


class Statistics(unittest.TestCase):
    def test_quartiles_ignore_an_outlier(self) -> None:
        self.assertEqual(results.quartiles([5, 1, 1000, 3, 2]), Spread(2, 3, 5))
        self.assertEqual(results.quartiles([1, 2]), Spread(1.25, 1.5, 1.75))
        self.assertEqual(results.quartiles([7]), Spread(7, 7, 7))

    def test_ratios_are_paired(self) -> None:
        # The machine slows down between the two halves of the second round.
        cell = Cell(rounds((1, 1), (2, 1), (2, 2)))
        self.assertEqual(cell.value.median / cell.reference.median, 2)
        self.assertEqual(cell.judged.median, 1)

    def test_the_median_decides_and_the_bound_is_included(self) -> None:
        self.assertTrue(Cell(rounds((1, 1), (1.03, 1), (9, 1))).met)
        self.assertFalse(Cell(rounds((1, 1), (1.031, 1), (9, 1))).met)
        for value, met in ((4, True), (3.9, False)):
            self.assertEqual(Cell([Record("", "", "", "", "", value, 2, at_least=2)]).met, met)

    def test_results_are_read_back_or_refused(self) -> None:
        record = rounds((1.5, 2))[0]
        self.assertEqual(results.parse(record.line()), record)
        for fields in ('"value": "1"', '"unit": "s"', '"value": 1, "reference": 0', '"valu": 1'):
            with self.assertRaisesRegex(ValueError, "not a result"):
                results.parse(f"{{{fields}}}", section="", case="", tier="", ucx="")


class Table(unittest.TestCase):
    def assert_row(self, records: list[Record], row: str) -> None:
        self.assertIn(row, table.table(records).splitlines())

    def test_tiers_stand_side_by_side(self) -> None:
        self.assert_row(
            rounds((30, 20), tier="rig") + rounds((1.8, 2), (2, 2), (2.2, 2)),
            "| ping | 2.00 µs | 1.00 (0.95–1.05) | **1.50** | ≤ 1.03× | 1 of 2 |",
        )

    def test_a_narrow_miss_gets_another_digit(self) -> None:
        self.assert_row(rounds((1.032, 0.9999)), "| ping | 1.00 µs | **1.032** | ≤ 1.03× | no |")

    def test_a_failure_outweighs_good_rounds(self) -> None:
        records = [*rounds((1, 1)), Record("Latency", "ping", "emulator", "1.22.0", error="a\nb")]
        self.assert_row(records, "| ping |  | **failed** | ≤ 1.03× | no |")
        self.assert_row(records, "- ping (Emulator, UCX 1.22): a")

    def test_a_target_without_a_reference_bounds_the_value(self) -> None:
        record = Record(EXTRAS, "memory", "rig", "1.13.1", "KiB", 17, at_most=16)
        self.assert_row([record], "| memory | rig | **17.0** KiB |  |  | ≤ 16 KiB | no |")

    def test_a_reference_is_named(self) -> None:
        record = Record(EXTRAS, "pause", "rig", "1.13.1", "ms", 24, 16, "verbs", at_most=2)
        self.assert_row([record], "| pause | rig | 24.0 ms | verbs: 16.0 ms | 1.50 | ≤ 2× | yes |")

    def test_counts_have_stock_first(self) -> None:
        record = Record(COUNTS, "put", "emulator", "1.13.1", "doorbells", 0.125, 1)
        self.assert_row([record], "| put | 1.00 | 0.125 |")


class Running(unittest.TestCase):
    def test_sides_take_turns_and_a_failure_costs_only_its_own_case(self) -> None:
        order = []

        def program(stack: Stack, cases: Sequence[Case]) -> dict[Case, float]:
            if cases[0].test == "bad":
                raise Failure("broken")
            order.append(stack.transport)
            return {cases[0]: 3 if stack.transport == REBOUND else 2}

        tier = dataclasses.replace(EMULATOR, mpi_rounds=2)
        stacks = [Stack(tier, "system", "1.13.1", name, Path()) for name in (STOCK, REBOUND)]
        jobs = [Job((Case(LATENCY, "MPI", test),), program) for test in ("bad", "good")]
        self.assertEqual(
            [(each.value, each.reference, each.error) for each in alternate(stacks, jobs)],
            [(None, None, "on rc_verbs: broken"), (3, 2, None), (3, 2, None)],
        )
        self.assertEqual(order, [STOCK, REBOUND, REBOUND, STOCK])

    def test_a_command_that_hangs_or_fails_is_a_failure(self) -> None:
        with self.assertRaisesRegex(Failure, "no end after 0.1 s"):
            list(lines_of(["sleep", 600], Path(), 0.1))
        with self.assertRaisesRegex(Failure, "exit status 3\nwhy"):
            list(lines_of(["sh", "-c", "echo why; exit 3"], Path(), 600))

    def test_the_log_must_show_the_right_ucx_and_transport(self) -> None:
        log = "Version 1.22.0 (loaded from /lib/libucp.so.0)\ncfg#1 tag(self/memory rebound/a:1)"
        check_log(log, "1.22.0", REBOUND)
        for text, version, transport in (
            (log, "1.13.1", REBOUND),
            (log, "1.22.0", STOCK),
            (log + "\nep_cfg[1]: tag(rebound/a:1 sysv/memory)", "1.22.0", REBOUND),
            (log.splitlines()[0], "1.22.0", REBOUND),
        ):
            with self.assertRaisesRegex(Failure, "wanted"):
                check_log(text, version, transport)

    def test_the_time_comes_from_the_more_exact_column(self) -> None:
        self.assertEqual(microseconds("result, 100,0.01,0.03,0.031,1,1,1,32000000"), 0.03125)
        self.assertEqual(microseconds("result,   3,1,1,6543.210,1,1,1,153"), 6543.21)


if __name__ == "__main__":
    unittest.main()
