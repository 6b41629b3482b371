import pytest

from systoflow_hw.soc.pll import choose_dividers


@pytest.mark.parametrize(
    ("input_mhz", "output_mhz", "dividers"),
    [  # The last three are what Lattice's own tool chooses, as recorded in ecppll's source.
        (25, 100, (1, 4, 6)),
        (25, 75, (1, 3, 8)),
        (25, 87.5, (2, 7, 7)),
        (12, 60, (1, 5, 10)),
        (20, 30, (2, 3, 20)),
        (70, 40, (7, 4, 15)),
    ],
)
def test_dividers(input_mhz, output_mhz, dividers):
    assert choose_dividers(input_mhz * 1e6, output_mhz * 1e6) == dividers


def test_a_clock_that_cannot_be_made_names_the_nearest():
    with pytest.raises(ValueError, match=r"cannot make 90 MHz from 25 MHz; the nearest is 87\.5"):
        choose_dividers(25e6, 90e6)  # It would have to compare at 5 MHz.
