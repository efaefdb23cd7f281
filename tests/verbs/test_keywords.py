import pytest

import trtq


@pytest.mark.parametrize(
    ("verb", "keyword", "remedy"),
    [
        ("build", "taget_ms", "Did you mean 'target_ms'"),
        ("build", "devise", "Did you mean 'device'"),
        ("build", "rangs", "Did you mean 'ranges'"),
        ("quantize", "max_eror", "Did you mean 'max_error'"),
        ("quantize", "sed", "Did you mean 'seed'"),
        ("quantize", "fitting", "It takes .*max_error"),
    ],
)
def test_an_unknown_keyword_is_named_before_the_model_is_read(tmp_path, verb, keyword, remedy):
    with pytest.raises(trtq.InputError, match=f"trtq.{verb} has no keyword '{keyword}'. {remedy}"):
        getattr(trtq, verb)("absent.onnx", output=tmp_path / "out", **{keyword: 1})
