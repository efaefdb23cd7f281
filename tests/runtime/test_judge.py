import math

import numpy as np
import pytest

from trtq.runtime.detector import Detector, recognise
from trtq.runtime.errors import InputError
from trtq.runtime.judge import Judge, in_any_order
from trtq.runtime.values import Detections


@pytest.fixture
def random():
    return np.random.default_rng(0)


def judged(expected, actual, detector=None, batch=2):
    judge = Judge(detector)
    for start in range(0, len(expected), batch):
        judge.add({"y": expected[start : start + batch]}, {"y": actual[start : start + batch]})
    return judge.result()


def relative(expected, actual):
    return np.linalg.norm(expected - actual) / np.linalg.norm(expected)


def yolo(random, layout):
    """Four images, each with five objects that two candidates find."""
    boxes = random.uniform(20, 600, (4, 200, 4))
    boxes[:, :10] = np.repeat([[60 + 120 * n, 300, 50, 80] for n in range(5)], 2, axis=0)
    scores = random.uniform(0, 0.002, (4, 200, 6))
    scores[:, :10, 3] = [0.9, 0.7] * 5
    if layout == "v8":
        return np.concatenate([boxes, scores], -1).transpose(0, 2, 1)
    best = scores.max(-1, keepdims=True)
    if layout == "v5":
        return np.concatenate([boxes, best, scores / scores.sum(-1, keepdims=True)], -1)
    corners = np.concatenate([boxes[..., :2], boxes[..., :2] + boxes[..., 2:]], -1)
    return np.concatenate([corners, best, scores.argmax(-1)[..., None]], -1)[:, ::2]


def grid(random):
    cells = random.normal(-2, 0.3, (4, 8, 6, 6))
    cells[:, 0], cells[:, 5:] = 0.01, np.reshape([0.9, 0.05, 0.05], (3, 1, 1))
    cells[:, 0, range(5), range(5)] = 0.95
    return cells


@pytest.mark.parametrize("shape", [(1, 2), (16, 1000), (8, 12, 64), (8, 16, 5, 5), (8,)])
def test_an_ordinary_output_is_judged_whole(shape, random):
    # Hidden states have channels tens of times larger than the rest.
    expected = random.normal(size=shape) * np.exp(random.normal(0, 1.2, shape[-1]))
    actual = expected + random.normal(0, 0.1, shape)
    assert judged(expected, actual).error == pytest.approx(relative(expected, actual))


def test_top1(random):
    expected = random.normal(size=(8, 10))
    actual = expected.copy()
    actual[:2] *= -1
    assert judged(expected, actual).top1 == 0.75


def test_padding_filler_and_masks_do_not_count():
    judge, lowest = Judge(), np.finfo(np.float32).min
    judge.add({"y": np.array([[4, np.nan, lowest]])}, {"y": np.array([[3, np.inf, -np.inf], [np.nan] * 3])})
    assert judge.result().error == 0.25


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_non_finite_output_fails(bad):
    assert judged(np.ones((4, 2)), np.array([[1, bad], *[[1, 1]] * 3])).error == math.inf


def test_integers_count_mismatches():
    assert judged(np.array([1, 2, 3, 900]), np.array([1, 2, 3, 901], np.int32)).error == 0.25


def test_zeros_and_changed_shapes():
    assert judged(np.zeros((2, 2)), np.zeros((2, 2))).error == 0
    assert judged(np.zeros((2, 2)), np.ones((2, 2))).error == 1
    assert judged(np.ones((2, 2)), np.ones((2, 3))).error == 1


def test_a_missing_output_is_named():
    with pytest.raises(InputError, match="no output 'y', only 'z'"):
        Judge().add({"y": np.ones(1)}, {"z": np.ones(1)})


@pytest.mark.parametrize("axes", [(0, 1, 2), (0, 2, 1)])
def test_boxes_do_not_hide_the_error_in_scores(axes, random):
    expected = yolo(random, "v8")
    actual = expected.copy()
    actual[:, 4:] *= 0.5
    assert relative(expected, actual) < 0.001
    assert judged(expected.transpose(axes), actual.transpose(axes)).error == pytest.approx(0.5)


def test_silent_channels_have_a_floor(random):
    expected = random.normal(size=(32, 8)) * [1, 1, 1, 1, 1, 1, 1e-9, 0]
    assert judged(expected, expected + 1e-4).error < 0.01
    assert judged(expected, expected + np.eye(8)[7]).error > 1


@pytest.mark.parametrize("layout", ["v5", "v8", "end to end", "grid"])
def test_usual_detectors_are_recognised(layout, random):
    expected = grid(random) if layout == "grid" else yolo(random, layout)
    assert judged(expected, expected * 1.001 if layout == "v8" else expected).detections == Detections(
        20, 20, 0
    )
    blind = expected.copy()
    blind[0] = 0
    result = judged(expected, blind)
    assert result.detections == Detections(20, 15, 0)
    assert not result.within(math.inf)


def test_a_moved_or_relabelled_box_is_lost_and_added(random):
    expected = yolo(random, "v8")
    actual = expected.copy()
    actual[0, 1, :2] += 60
    actual[1, 4:, :2] = actual[1, :3:-1, :2]
    assert judged(expected, actual).detections == Detections(20, 18, 2)


def test_other_outputs_are_not_taken_for_detectors(random):
    def softmax(x, axis):
        return np.exp(x) / np.exp(x).sum(axis, keepdims=True)

    hidden, maps = random.normal(size=(2, 128, 64)), random.normal(size=(2, 21, 8, 8))
    for output in (hidden, hidden * 100, hidden.clip(0) * 30, softmax(hidden, 2), hidden[..., :6], hidden[0]):
        assert recognise({"y": output}) is None
    for output in (maps, softmax(maps, 1), 1 / (1 + np.exp(maps)), maps.argmax(1)):
        assert recognise({"y": output}) is None


def test_boxes_are_decoded_with_the_concatenate_of_numpy_1_17(monkeypatch):
    concatenate = np.concatenate
    monkeypatch.setattr(np, "concatenate", lambda arrays, axis=0: concatenate(arrays, axis))
    corners, _, _ = Detector("boxes").decode({"boxes": np.ones((1, 20, 6), np.float16)})
    assert corners.dtype == np.float32


def test_a_described_detector_with_two_outputs(random):
    rows = yolo(random, "v8").transpose(0, 2, 1)
    outputs = {"boxes": rows[..., :4] / 640, "scores": rows[..., 4:]}
    judge = Judge(Detector.parse("output=boxes, score_output=scores, threshold=0.8"))
    judge.add(outputs, outputs)
    assert judge.result().detections == Detections(20, 20, 0)
    with pytest.raises(InputError, match=r"the outputs are boxes \[4, 200, 4\]"):
        Judge(Detector("boxes")).add(outputs, outputs)


@pytest.mark.parametrize(
    "text", ["", "layout=rows", "output=y,boxes=ltrb", "output=y,classes=x", "output=y,threshold=2"]
)
def test_a_bad_description(text):
    with pytest.raises(InputError, match="detector"):
        Detector.parse(text)


def test_selections_may_differ_in_order_and_number_but_not_in_value():
    def error(actual):
        judge = Judge()
        judge.add(*in_any_order({"boxes": boxes}, {"boxes": actual}))
        return judge.result().error

    boxes = np.random.default_rng(0).uniform(0, 640, (20, 4)).astype(np.float32)
    assert error(boxes[::-1]) == 0
    assert error(boxes[1:]) < 0.05
    assert error(boxes[:0]) == 1
    assert error(boxes / 2) == pytest.approx(0.5)
    assert error(np.vstack([boxes, np.full((1, 4), np.nan)])) == np.inf
