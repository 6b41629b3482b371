"""Programs that parse records, text and files."""

from pathlib import Path

import numpy as np

from tests.runtime.tensorflow1.input.harness import described, outcome


def values(tf, session, *makers):
    return [outcome(tf, lambda make=make: session.run(make())) for make in makers]


def program_examples(tf, session):
    records = list(tf.python_io.tf_record_iterator("examples.tfrecord"))
    fixed, sequence = tf.FixedLenFeature, tf.FixedLenSequenceFeature
    features = [
        {"name": fixed([], tf.string), "label": fixed([1], tf.int64)},
        {"absent": fixed([2], tf.float32, [1, 2]), "text": fixed([], tf.string, "none")},
        {"words": tf.VarLenFeature(tf.int64), "absent": tf.VarLenFeature(tf.string)},
        {"words": sequence([], tf.int64, True, -1), "point": sequence([2], tf.float32, True)},
        {"absent": fixed([], tf.int64)},
        {"label": fixed([], tf.float32)},
        {"point": fixed([3], tf.float32)},
        {"point": sequence([3], tf.float32, True)},
        {"point": sequence([], tf.float32)},
        {},
    ]
    return [
        values(
            tf,
            session,
            lambda wanted=wanted: tf.parse_example(records, wanted),
            lambda wanted=wanted: tf.parse_single_example(records[2], wanted),
        )
        for wanted in features
    ] + values(tf, session, lambda: tf.parse_single_example(b"\x0a\x7f", features[0]))


def program_sequence_examples(tf, session):
    example = tf.train.SequenceExample()
    example.context.feature["length"].int64_list.value.append(2)
    for n in (1, 2):
        example.feature_lists.feature_list["pairs"].feature.add().float_list.value.extend([n, -n])
        example.feature_lists.feature_list["tags"].feature.add().bytes_list.value.extend([b"t"] * n)
    data, context = example.SerializeToString(), {"length": tf.FixedLenFeature([], tf.int64)}
    sequence = tf.FixedLenSequenceFeature
    lists = [
        {"pairs": sequence([2], tf.float32), "tags": tf.VarLenFeature(tf.string)},
        {"absent": sequence([], tf.int64, allow_missing=True)},
        {"absent": sequence([], tf.int64)},
        {"tags": sequence([], tf.string)},
    ]
    parse = tf.parse_single_sequence_example
    return values(tf, session, *(lambda wanted=x: parse(data, context, wanted) for x in lists))


def program_csv(tf, session):
    line = tf.placeholder(tf.string)
    columns = tf.decode_csv(line, [[1], tf.constant([], tf.float32), ["none"]])
    lines = [
        "3,4.5,text",
        ",1e3,",
        " 7 , -.5 , a ",
        '"8","2","a,""b""\nc"',
        '+1,inf,""',
        "1,nan,x",
        "1,,x",
        "1.0,2,x",
        "3000000000,2,x",
        "1_0,2,x",
        "1,2",
        "1,2,x,",
        "1;2;x",
        "",
        '1,2,a"b',
        '1,2,"ab',
        '1,2,"a"b',
        "1,2,x\r",
        " ,2,x",
        ["1,2,a", "3,4,b"],
    ]
    found = [outcome(tf, lambda text=text: session.run(columns, {line: text})) for text in lines]
    return found + values(
        tf,
        session,
        lambda: tf.decode_csv('NA|"q"|2', [0, "", np.float64(0)], "|", False, na_value="NA"),
        lambda: tf.decode_csv(["a,1,b,2,c"], [[0], [0.0]], select_cols=[1, 3]),
        lambda: tf.decode_csv("a,1", [[0], [0]], select_cols=[1, 3]),
        lambda: tf.decode_csv("a,1", [[0], [0]], select_cols=[1, 0]),
    )


def program_raw_bytes(tf, session):
    Path("some").write_bytes(b"\x01\x00\x00\x01")
    tensors = [
        tf.decode_raw(tf.read_file("some"), tf.uint8),
        tf.decode_raw([b"\x01\x00\xff\xff", b"abcd"], tf.int16),
        tf.decode_raw(b"\x00\x01\x00\x02", tf.int16, little_endian=False),
        tf.decode_raw(np.float32([1.5, -2]).tobytes(), tf.float32),
        tf.decode_raw([b"ab", b"abc"], tf.uint8),
        tf.decode_raw(b"abc", tf.int16),
        tf.decode_raw(b"", tf.int32),
        tf.read_file("missing"),
        tf.matching_files("./examples?*.tfrecord"),
    ]
    return [described(tf, session, tensor) for tensor in tensors]


def program_strings(tf, session):
    strings, texts = tf.strings, tf.constant([" a  b,c", "", "Dé,,E "])
    return values(
        tf,
        session,
        lambda: tf.string_split(texts),
        lambda: tf.string_split(texts, " ,", skip_empty=False),
        lambda: tf.string_split(["ab", "c"], delimiter=""),
        lambda: tf.sparse_tensor_to_dense(tf.string_split(texts, ","), "-"),
        lambda: strings.split(texts),
        lambda: strings.split(texts, ",,"),
        lambda: strings.split(texts, ",", maxsplit=1),
        lambda: strings.split("a/b", "/"),
        lambda: [strings.strip(texts), strings.lower(texts), strings.length(texts)],
        lambda: [tf.string_join(["<", texts, ">"], "."), texts + "!", "!" + texts],
        lambda: [tf.reduce_join([["a", "b"], ["c", "d"]], n, separator="-") for n in (0, -1, None)],
        lambda: [tf.substr(["hello", "abc"], 1, 3), tf.substr("hello", [-2, 5], [9, 1])],
        lambda: tf.substr("abc", 4, 1),
        lambda: tf.regex_replace(texts, r"(\w),", r"[\1\0]"),
        lambda: tf.regex_replace(texts, ".", "_", replace_global=False),
        lambda: [strings.regex_full_match(texts, "D.,.*"), tf.equal(texts, "")],
        lambda: [tf.string_to_number([" 1.5", "-2e1"]), tf.string_to_number("-7", tf.int64)],
        lambda: tf.string_to_number("1.5", tf.int32),
        lambda: [tf.as_string([1, -20]), tf.as_string(0.5), tf.as_string([True])],
        lambda: [tf.as_string(7, width=3, fill="0"), tf.as_string(1234.5, 2, scientific=True)],
    )


def program_python_functions(tf, session):
    def fail(error):
        raise error

    x, errors = tf.constant([1.0, 2.0]), (ValueError, TypeError, KeyError, StopIteration, OSError)
    return values(
        tf,
        session,
        lambda: tf.py_func(np.square, [x], tf.float32),
        lambda: tf.py_func(
            lambda a, s: (a.sum(), s + b"!", 3), [x, "s"], [tf.float32, tf.string, tf.int64]
        ),
        lambda: tf.py_func(lambda a: [a.tolist()], [x], [tf.float64]),
        lambda: tf.py_func(lambda: np.array([b"a", b"bc"]), [], tf.string),
        lambda: tf.py_func(lambda: None, [], []),
        lambda: tf.py_func(lambda a: a.astype(np.float64), [x], tf.float32),
        lambda: tf.py_func(lambda a: a, [x], [tf.float32] * 2),
        *(lambda error=error: tf.py_func(lambda: fail(error), [], tf.int32) for error in errors),
    )


def program_gfile(tf, session):
    gfile = tf.gfile

    def write(name, content, mode="w"):
        with gfile.Open(name, mode) as file:
            file.write(content)

    steps = [
        lambda: gfile.MakeDirs("top/a/b"),
        lambda: gfile.MkDir("top/a"),
        lambda: gfile.MkDir("top/x/y"),
        lambda: write("top/a/one.txt", "é\r\nb"),
        lambda: write("top/a/one.txt", b"c\n", "a"),
        lambda: write("top/none/one.txt", "text"),
        lambda: [
            gfile.GFile("top/a/one.txt").readlines(),
            list(gfile.FastGFile("top/a/one.txt", "rb")),
        ],
        lambda: gfile.GFile("missing").read(),
        lambda: gfile.GFile("top/a/one.txt").write("text"),
        lambda: gfile.Copy("top/a/one.txt", "top/two.txt"),
        lambda: gfile.Copy("top/a/one.txt", "top/two.txt"),
        lambda: gfile.Copy("missing", "top/other.txt"),
        lambda: gfile.Rename("top/two.txt", "top/a/one.txt"),
        lambda: gfile.Rename("top/two.txt", "top/a/b/three.txt"),
        lambda: [gfile.Stat("top/a/one.txt").length, gfile.Stat("top").is_directory],
        lambda: [sorted(gfile.ListDirectory("top/a")), gfile.Glob("top/*/*.txt")],
        lambda: gfile.ListDirectory("missing"),
        lambda: [list(gfile.Walk("top")), list(tf.io.gfile.walk("missing"))],
        lambda: gfile.Remove("missing"),
        lambda: gfile.DeleteRecursively("top/a"),
        lambda: gfile.DeleteRecursively("top/a"),
        lambda: [gfile.Exists("top/a"), tf.io.gfile.isdir("top")],
    ]
    return [outcome(tf, step) for step in steps]


def program_event_files(tf, session):
    *_, last = tf.train.summary_iterator("events")
    own = tf.Summary(value=[tf.Summary.Value(tag="own", simple_value=2)])
    again = tf.Summary.FromString(own.SerializeToString())
    return [last.step, [(x.tag, x.simple_value) for x in [*last.summary.value, *again.value]]]


def program_tensors_as_strings(tf, session):
    values = [np.float32([[1.5, 2]]), np.int64(-3), np.array([True]), np.uint8([]), [["a"], ["bc"]]]
    tensors = list(map(tf.convert_to_tensor, values))
    stored = session.run(list(map(tf.io.serialize_tensor, tensors)))
    parsed = [tf.io.parse_tensor(data, x.dtype) for data, x in zip(stored, tensors, strict=True)]
    parsed += [tf.io.parse_tensor(stored[0], tf.int32), tf.io.parse_tensor("text", tf.int32)]
    texts = [tf.io.decode_base64(x) for x in (["YQ", "YQ==", "fn5-", ""], "Y!==")]
    return [data.hex() for data in stored], [described(tf, session, x) for x in parsed + texts]


def program_text_summary(tf, session):
    [value] = tf.summary.Summary.FromString(
        session.run(tf.summary.text("settings", tf.constant([["rate", "0.1"]])))
    ).value
    sizes = [dim.size for dim in value.tensor.tensor_shape.dim]
    return value.tag, value.metadata.plugin_data.plugin_name, list(value.tensor.string_val), sizes
