from tests.public_api import SNAPSHOT, surface


def test_the_public_surface_is_as_recorded():
    """A released name stays for good, so it changes only by growing, and only on purpose."""
    recorded, present = set(SNAPSHOT.read_text().splitlines()), set(surface())
    assert sorted(recorded - present) == [], "gone or changed: programs that use these may break"
    assert sorted(present - recorded) == [], "new: if meant, run `python -m tests.public_api`"
