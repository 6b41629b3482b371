"""Convolutions and pools equal their definitions, written as plain loops, for any geometry."""

import numpy as np
import pytest

from systoflow.ops import window_kernels as kernels
from systoflow.ops.window import output_size, resolve_window


def random_window(rng):
    axes = rng.integers(1, 4)
    kernel, strides, dilations = rng.integers(1, 4, (3, axes)).tolist()
    image = [(k - 1) * d + int(rng.integers(1, 4)) for k, d in zip(kernel, dilations, strict=True)]
    explicit = tuple(map(tuple, rng.integers(0, 2, (axes, 2)).tolist()))
    padding = ["SAME", "SAME_LOWER", "VALID", explicit][rng.integers(4)]
    window = resolve_window(image, kernel, strides, dilations, padding)
    assert output_size(image, kernel, strides, dilations, padding) == window.output
    return window


def taps_inside(window):
    for out in np.ndindex(window.output):
        for tap in np.ndindex(window.kernel):
            at = np.multiply(out, window.strides) + np.multiply(tap, window.dilations)
            at -= [before for before, _ in window.pads]
            if ((at >= 0) & (at < window.image)).all():
                yield out, tap, tuple(at)


@pytest.mark.parametrize("seed", range(30))
def test_convolution_and_its_transposes(seed, monkeypatch):
    monkeypatch.setattr(kernels, "_PATCH_BYTES", 500)
    rng = np.random.default_rng(seed)
    window, (groups, depth, each) = random_window(rng), rng.integers(1, 3, 3)
    x = rng.standard_normal((3, *window.image, groups * depth))
    filters = rng.standard_normal((*window.kernel, depth, groups * each))
    want = np.zeros((3, *window.output, groups * each))
    for out, tap, at in taps_inside(window):
        pixels, weights = x[:, *at].reshape(3, groups, -1), filters[tap].reshape(depth, groups, -1)
        want[:, *out] += np.einsum("ngc,cgf->ngf", pixels, weights).reshape(3, -1)
    np.testing.assert_allclose(kernels.convolve(x, filters, window), want, atol=1e-12)

    dy = rng.standard_normal(want.shape)
    form = pytest.approx(np.vdot(dy, want))
    assert np.vdot(x, kernels.convolve_to_input(dy, filters, window, x.shape[-1])) == form
    assert np.vdot(filters, kernels.convolve_to_filter(x, dy, window, depth)) == form


@pytest.mark.parametrize("seed", range(15))
def test_pooling(seed):
    rng = np.random.default_rng(seed)
    window = random_window(rng)
    x = rng.integers(-100, 0, (2, *window.image, 2), np.int32)
    shape = 2, *window.output, 2
    tops, sums, counts = np.full(shape, -(2**31)), np.zeros(shape), np.zeros((1, *shape[1:-1], 1))
    for out, _, at in taps_inside(window):
        tops[:, *out] = np.maximum(tops[:, *out], x[:, *at])
        sums[:, *out] += x[:, *at]
        counts[:, *out] += 1
    np.testing.assert_array_equal(kernels.max_pool(x, window), tops)
    np.testing.assert_array_equal(kernels.sum_pool(x, window), sums)
    np.testing.assert_array_equal(window.counts(), counts)


def test_an_odd_pixel_of_padding_goes_after_unless_asked():
    pads = [resolve_window([4], [2], [1], [1], mode).pads for mode in ("SAME", "SAME_LOWER")]
    assert pads == [((0, 1),), ((1, 0),)]


def test_patches_never_reach_outside_their_array():
    with pytest.raises(ValueError, match="does not fit"):
        resolve_window([8], [257], [1], [np.uint16(256)], "VALID")  # 256 * 256 wraps to 0.
    with pytest.raises(ValueError, match="cannot read"):
        resolve_window([8], [3], [1], [1], "VALID").patches(np.zeros((1, 4, 1)))
