from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from jupyter_slots.core.errors import InvalidError
from jupyter_slots.core.fields import describe_problems
from jupyter_slots.core.requests import SessionRequest
from jupyter_slots.core.sizes import format_duration, format_size, parse_duration, parse_size
from jupyter_slots.core.slots import Slots, parse_amounts

seeded = settings(derandomize=True, deadline=None, max_examples=200, database=None)


@pytest.mark.parametrize(
    "typed",
    [
        *("1.5G", "1.5GB", "1.5Gi", "1.5 GiB", "1536m", " 1.5\N{NO-BREAK SPACE}gib "),
        *("1.5 gbytes", "1_610_612_736", "1610612736b", 1610612736, 1610612736.0),
    ],
)
def test_spellings_of_one_memory_size(typed):
    assert parse_amounts({"mem": typed}) == {"mem": 1610612736}


@pytest.mark.parametrize(
    "typed",
    ["1,5G", "-1G", "4", 4, "NaN", float("nan"), "", None, True, "1.5", "inf", "G", "２G"],  # noqa: RUF001
)
def test_bad_memory_is_refused_with_the_field_and_an_example(typed):
    with pytest.raises(InvalidError, match=r"^mem: .*512M"):
        parse_amounts({"mem": typed})


def test_a_request_names_the_place_of_a_bad_size():
    with pytest.raises(ValidationError) as caught:
        SessionRequest(slots={"mem": "1,5G"}, shared_memory="lots", presett="small")
    assert describe_problems(caught.value).splitlines() == [
        "slots: mem: '1,5G' is not a size. Write it like 512M or 1.5G.",
        "shared_memory: 'lots' is not a size. Write it like 512M or 1.5G.",
        "presett: there is no such key. Check its spelling.",
    ]


@pytest.mark.parametrize("typed", ["9E", "1" * 5000, "1" * 99 + "G"])
def test_huge_sizes_are_refused(typed):
    with pytest.raises(InvalidError):
        parse_size(typed, "mem")


@pytest.mark.parametrize("typed", ["-1", "0.0001", "1e3", "two", "", "1,5", "NaN", True, "inf"])
def test_bad_counts_are_refused(typed):
    with pytest.raises(InvalidError, match=r"^cpu: .*0\.5"):
        parse_amounts({"cpu": typed})


def test_gpu_is_an_alias_and_devices_are_whole():
    assert parse_amounts({"GPU": 0.1}) == {"cuda.shares": Decimal("0.1")}
    with pytest.raises(InvalidError, match="twice"):
        parse_amounts({"gpu": 1, "cuda.shares": 1})
    with pytest.raises(InvalidError, match="not whole"):
        parse_amounts({"cuda.device": 0.5})


def test_arithmetic_is_exact_and_absent_equals_zero():
    tenth = Slots(parse_amounts({"gpu": 0.1, "cpu": 0}))
    assert tenth + tenth + tenth == Slots({"cuda.shares": "0.3"})
    assert tenth - tenth == Slots()
    assert tenth["mem"] == 0
    assert (tenth * 100).to_json() == {"cuda.shares": "10"}
    assert str(Slots(parse_amounts({"gpu": 0.5, "mem": "2G", "cpu": 2}))) == (
        "2 CPUs, 2 GiB of memory, 0.5 GPU"
    )


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [(90, 90), ("90", 90), ("1h30m", 5400), ("1 hour 30 min", 5400), ("1.5d", 129600)],
)
def test_durations(typed, seconds):
    assert parse_duration(typed, "limit") == seconds


@pytest.mark.parametrize("typed", ["", "-5", "1:30", "5 months", "1h30", "9999d", "1" * 5000 + "x"])
def test_bad_durations_are_refused(typed):
    with pytest.raises(InvalidError, match=r"^limit: "):
        parse_duration(typed, "limit")


def test_figures_are_rounded_for_reading():
    assert [format_size(n) for n in (4, 200 * 2**20, 3 * 2**29)] == [
        "4 bytes",
        "200 MiB",
        "1.5 GiB",
    ]
    assert [format_duration(n) for n in (10, 360, 86400)] == ["10 s", "6 min", "24 h"]


@seeded
@given(st.integers(0, 2**62))
def test_a_printed_size_reads_back_within_its_rounding(size):
    assert parse_size(format_size(size), "mem") == pytest.approx(size, rel=0.005)


@seeded
@given(st.text() | st.floats() | st.integers())
def test_any_value_is_read_or_refused_cleanly(typed):
    for name in ("mem", "cpu"):
        try:
            assert parse_amounts({name: typed})[name] >= 0
        except InvalidError as error:
            assert str(error).startswith(f"{name}: ")  # noqa: PT017
