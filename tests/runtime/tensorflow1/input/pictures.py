"""Programs that use `tf.image`."""

import base64

import numpy as np

from tests.runtime.tensorflow1.input.harness import described, outcome, picture

# Written by Pillow: two frames of 2 x 1; and 2 x 1 with a palette, of which one entry is clear.
GIF = base64.b64decode(
    "R0lGODdhAgABAIEAAAlQyAAAAAAAAAAAACwAAAAAAgABAAAIBQABAAgIACH5BAEAAAEALAAAAAACAAEAgQECAwAA"
    "AAAAAAAAAAgFAAEACAgAOw=="
)
PALETTE = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAIAAAABAQMAAADO7O3JAAAABlBMVEUBAgPIZDJQtK4/AAAAAXRSTlMAQObYZgAA"
    "AApJREFUeJxjcAAAAEIAQSk39O8AAAAASUVORK5CYII="
)


def each(tf, session, *makers):
    return [outcome(tf, lambda make=make: described(tf, session, make())) for make in makers]


def program_codecs(tf, session):
    image = tf.image
    files = [image.encode_png(picture(2, 2, channels)) for channels in (1, 2, 3, 4)]
    flat = image.encode_jpeg(np.full((2, 3, 3), (200, 200, 200), np.uint8))
    return each(
        tf,
        session,
        *(lambda file=file: image.decode_png(file) for file in [*files, PALETTE]),
        lambda: image.decode_png(files[0], channels=3),
        lambda: image.decode_jpeg(files[3], channels=3),
        lambda: image.decode_png(files[0], dtype=tf.uint16),
        lambda: image.decode_png(PALETTE, channels=3),
        lambda: image.decode_jpeg(flat),
        lambda: image.decode_jpeg(flat, channels=1),
        lambda: image.decode_image(files[2], dtype=tf.float32),
        lambda: image.decode_image(GIF),
        lambda: image.decode_image(GIF, 3, expand_animations=False),
        lambda: image.decode_png(b"not a picture"),
        lambda: image.decode_png(tf.substr(files[2], 0, 45)),
    )


def program_resizes(tf, session):
    image, batch = tf.image, picture(1, 3, 4, 1)
    unknown = tf.placeholder_with_default(batch[0], [None, None, 1])
    blends = image.resize_bilinear, image.resize_nearest_neighbor
    return each(
        tf,
        session,
        *(
            lambda m=method, s=size, c=corners: image.resize_images(batch, s, m, c)
            for method in (0, 1, 3)
            for size in ([2, 7], [5, 1])
            for corners in (False, True)
        ),
        lambda: image.resize_images(batch, [6, 8], image.ResizeMethod.BICUBIC),
        lambda: image.resize_bicubic(batch, [6, 2], half_pixel_centers=True),
        *(lambda f=f: f(batch, [4, 3], half_pixel_centers=True) for f in blends),
        lambda: image.resize_images(unknown, [2, 2]),
        lambda: image.resize_images(batch, [3, 4]),
        lambda: image.resize_images(unknown, [9, 2], preserve_aspect_ratio=True),
    )


def program_nearest_pixels(tf, session):
    row, size = tf.placeholder(tf.int32, [1, 1, None, 1]), tf.placeholder(tf.int32, [2])
    forms = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
    sums = [tf.reduce_sum(tf.image.resize_nearest_neighbor(row, size, **form)) for form in forms]
    return [
        session.run(sums, {row: np.arange(old).reshape(1, 1, -1, 1), size: [1, new]})
        for old in (2, 7, 14, 28, 30, 100, 375)
        for new in (3, 21, 28, 46, 82, 224, 299)
    ]


def program_gradients(tf, session):
    image, x = tf.image, tf.constant(picture(1, 3, 4, 1) / np.float32(255))
    changed = [
        image.resize_bilinear(x, [5, 3]),
        image.resize_nearest_neighbor(x, [6, 7]),
        image.resize_image_with_crop_or_pad(x, 5, 2),
        image.rot90(x),
    ]
    return session.run([tf.gradients(tf.reduce_sum(y * y), x) for y in changed])


def program_geometry(tf, session):
    image, one, batch = tf.image, picture(3, 4, 1), picture(4, 2, 2, 1)
    unknown = tf.placeholder_with_default(one, [None, None, 1])
    return each(
        tf,
        session,
        lambda: image.crop_to_bounding_box(one, 1, 2, 2, 1),
        lambda: image.crop_to_bounding_box(unknown, 1, 2, 2, 3),
        lambda: image.pad_to_bounding_box(unknown, 1, 0, 4, 5),
        lambda: image.pad_to_bounding_box(unknown, 2, 0, 4, 5),
        lambda: image.resize_image_with_crop_or_pad(unknown, 6, 1),
        lambda: image.resize_image_with_crop_or_pad(batch, 1, 3),
        lambda: image.central_crop(picture(7, 4, 1), 0.5),
        lambda: image.flip_left_right(one),
        lambda: image.flip_up_down(batch),
        lambda: image.transpose_image(one),
        *(
            lambda k=k: tf.ensure_shape(image.rot90(one, k), np.rot90(one, k).shape)
            for k in (1, 2, -1)
        ),
        lambda: image.flip_left_right(one[..., 0]),
        *(lambda s=seed: tf.random_crop(unknown, [2, 2, 1], seed=s) for seed in (1, 2)),
        lambda: tf.random_crop(unknown, [4, 2, 1]),
        *(lambda s=seed: image.random_flip_left_right(one, s) for seed in range(1, 5)),
        lambda: image.random_flip_up_down(batch, seed=3),
    )


def program_colours(tf, session):
    image, whole = tf.image, picture(2, 2, 3)
    floats, wide = whole / np.float32(255), whole / np.float32(100) - np.float32(0.5)
    changes = [
        lambda x: image.adjust_brightness(x, 0.3),
        lambda x: image.adjust_contrast(x, 1.7),
        lambda x: image.adjust_saturation(x, 1.4),
        lambda x: image.adjust_hue(x, -0.2),
        lambda x: image.random_brightness(x, 0.2, seed=1),
        lambda x: image.random_contrast(x, 0.2, 1.8, seed=2),
        lambda x: image.random_saturation(x, 0.5, 1.5, seed=3),
        lambda x: image.random_hue(x, 0.2, seed=4),
        image.rgb_to_grayscale,
        image.per_image_standardization,
        lambda x: image.convert_image_dtype(x, tf.uint8, saturate=True),
        lambda x: image.convert_image_dtype(x, tf.float64),
    ]
    return each(
        tf,
        session,
        *(lambda f=f, x=x: f(x) for f in changes for x in (whole, floats, wide)),
        lambda: image.convert_image_dtype(whole, tf.int16),
        lambda: image.convert_image_dtype(np.uint16([[[0, 511, 65535]]]), tf.uint8),
        lambda: image.rgb_to_hsv(floats),
        lambda: image.hsv_to_rgb(floats),
        lambda: image.grayscale_to_rgb(tf.constant(whole[..., :1])),
        lambda: image.per_image_standardization(np.ones((2, 1, 2, 1), np.float32)),
    )


def program_summaries(tf, session):
    floats = picture(2, 2, 2, 1) / np.float32(100)
    spoilt = np.where(picture(1, 2, 2, 3) > 200, np.float32("nan"), floats[:1])
    found = []
    for images, most in (picture(4, 1, 2, 4), 2), (floats, 1), (floats - 1, 3), (spoilt, 1):
        for value in tf.Summary.FromString(session.run(tf.summary.image("x", images, most))).value:
            pixels = session.run(tf.image.decode_png(value.image.encoded_image_string))
            found.append([value.tag, value.image.height, value.image.colorspace, pixels])
    return found


def program_letterboxes_gamma_and_boxes(tf, session):
    image = tf.image
    boxes = [[0, 0, 1, 1.0], [0, 0, 1, 0.9], [2, 2, 1, 1], [0, 0, 1, 0.4]]
    scores = [0.5, 0.6, 0.1, 0.3]
    results = [
        image.resize_image_with_pad(picture(3, 5, 1), 5, 4),
        image.resize_image_with_pad(picture(1, 3, 1, 2), 4, 4, 1),
        image.adjust_gamma(picture(2, 2, 1), 0.5),
        image.adjust_gamma(np.float32(picture(2, 2, 1) / 255), 2, 3),
        image.non_max_suppression(boxes, scores, 3),
        image.non_max_suppression(boxes, scores, 9, 0.95, 0.2),
    ]
    return [described(tf, session, result) for result in results]


def program_similarity(tf, session):
    a, b = tf.constant(picture(2, 13, 12, 3)), tf.constant(picture(2, 13, 12, 3, seed=1))
    blend = tf.cast(a // 2 + b // 2, tf.float32)
    results = [
        tf.image.ssim(a, a // 2, 255),
        tf.image.ssim(tf.cast(a[0], tf.float32), blend[0], 255, filter_size=4, k2=0.1),
    ]
    return [described(tf, session, x) for x in results]


def program_distorted_boxes(tf, session):
    """The draws are not TensorFlow's, so this gives what must hold of them."""
    sample, target = tf.image.sample_distorted_bounding_box, [[[0.5, 0.5, 0.75, 1.0]]]
    limits = {"aspect_ratio_range": [1, 2], "area_range": [0.2, 0.5], "max_attempts": 1000}
    crop = sample([40, 60, 3], target, min_object_covered=0.9, **limits)
    begin, size, box = map(np.array, zip(*(session.run(crop) for _ in range(50)), strict=True))
    begin, end, (height, width) = begin[:, :2], (begin + size)[:, :2], size.T[:2]
    covered = np.prod(np.minimum(end, [30, 60]) - np.maximum(begin, [20, 30]), 1)
    none = np.zeros((1, 0, 4), np.float32)
    return [
        bool((begin >= 0).all() and (end <= [40, 60]).all() and (covered >= 270).all()),
        bool((abs(height * width - 840) <= 390).all() and (abs(width / height - 1.5) < 0.55).all()),
        np.allclose(box[:, 0, 0], np.hstack([begin, end]) / [40, 60, 40, 60]),
        len(set(height)) > 4,
        session.run(sample([9, 4, 1], target, aspect_ratio_range=[3, 4], area_range=[0.9, 1]))[:2],
        outcome(tf, lambda: session.run(sample([9, 4, 1], none))),
        session.run(sample([9, 4, 1], none, use_image_if_no_bounding_boxes=True))[1][2],
    ]
