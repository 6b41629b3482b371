import pytest

from systoflow_hw import isa
from systoflow_hw.isa import Drain, Matrix, Opcode, Token, Transfer


@pytest.mark.parametrize("form", [Transfer, Matrix, Drain])
def test_each_field_holds_its_extremes_and_refuses_more(form):
    for name, offset, width, signed, _ in isa.bit_fields(form):
        least = -(signed << width - 1)
        assert offset + width <= 8 * form.BYTES
        for value in (least, least + 2**width - 1):
            instruction = form(**{"opcode": 0, name: value})
            assert isa.decode(form, isa.encode(instruction)) == instruction
        for value in (least - 1, least + 2**width):
            with pytest.raises(ValueError, match=f"{name}={value} does not fit"):
                isa.encode(form(**{"opcode": 0, name: value}))


def test_the_encoding_is_version_1s():
    """A bitstream outlives the release that built it, so a change needs a new version."""
    load = Transfer(opcode=Opcode.LOAD, give=Token.FILLED, address=0x1234, length=2, runs=3)
    assert isa.VERSION == 1
    assert isa.encode(load).hex() == "0508341200000200000300".ljust(64, "0")
    ends = [isa.bit_fields(form)[-1].offset for form in (Transfer, Matrix, Drain)]
    assert ends == [160, 275, 125]
