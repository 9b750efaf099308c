import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cardiuq.report.drawing import Scale, wrapped
from cardiuq.report.pair_plot import implausibility_layer, pair_plot
from cardiuq.report.wording import TIMES, number, percent, span

PLAIN = str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹\N{MINUS SIGN}", "-0123456789-")
sizes = st.floats(1e-12, 1e12)
signs = st.sampled_from([-1, 1])


def read(text):
    digits = text.rstrip("⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
    if digits == text:
        return float(text.translate(PLAIN))
    mantissa = digits.removesuffix("10").removesuffix(TIMES) if TIMES in digits else digits[:-1]
    return float(f"{mantissa}e{text[len(digits) :]}".translate(PLAIN))


@given(sizes, signs)
def test_a_number_reads_back_to_three_figures(size, sign):
    assert read(number(sign * size)) == pytest.approx(sign * size, rel=0.00501, abs=0)


@given(sizes, signs, st.floats(1e-9, 10))
def test_a_range_shows_its_width_however_narrow(size, sign, width):
    ends = [sign * size, sign * size + width * size]
    assert [read(end) for end in span(*ends).split(" to ")] == pytest.approx(
        ends, rel=0, abs=0.06 * width * size
    )


@pytest.mark.parametrize(
    ("share", "text"),
    [(1, "100%"), (0.9996, "99.96%"), (0.995, "99.5%"), (0.061, "6.1%"), (2e-5, "0.002%"), (0, "0%")],
)
def test_a_share_is_never_rounded_to_all_or_none(share, text):
    assert percent(share) == text


@given(sizes, signs, st.floats(1e-9, 1e9), st.booleans(), st.integers(2, 7))
def test_ticks_lie_on_the_axis_and_their_labels_are_their_values(size, sign, width, log, most):
    low = size if log else sign * size
    scale = Scale(low, low + width * size, log)

    values, labels = scale.ticks(most)

    assert 2 <= len(values) <= most
    assert np.abs(scale.position(values) - 0.5).max() <= 0.5001
    assert scale.position([read(text) for text in labels]) == pytest.approx(scale.position(values), abs=1e-4)


def test_a_name_too_long_for_its_place_keeps_both_ends():
    short = wrapped("membrane_fast_sodium_current_conductance_scaling_factor_2", 1.0)
    assert short.startswith("membrane_")
    assert short.endswith("factor_2")


def test_a_pair_plot_puts_each_cell_under_its_own_parameters():
    lowest = np.full((2, 2, 4, 4), 9.0)
    lowest[0, 1, 3, 0] = lowest[1, 0, 0, 3] = 0.5  # The first parameter high, the second low.
    layer = implausibility_layer(lowest, 3)

    axes = pair_plot("ab", [Scale(0, 1)] * 2, [layer] * 2, sample=np.ones((1, 2)), mark=None).axes[0]

    for image, expected in zip(axes.images, [(0.875, 0.125), (1.375, 2.125)], strict=True):
        pixels = np.asarray(image.get_array())
        blue = np.argwhere(pixels[..., 2] > pixels[..., 0] + 0.3)
        centre = (blue.mean(axis=0)[::-1] + 0.5) / len(pixels) * image.get_extent()[1]
        assert centre == pytest.approx(expected)
