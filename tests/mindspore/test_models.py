"""lanewise.mindspore as a model uses it: in cells, with parameters, and with mistakes."""

from decimal import Decimal

import numpy as np
import pytest
from manual import run_python

import lanewise as lw
import lanewise.mindspore as lms
import mindspore as ms
from mindspore import nn, ops

both_modes = pytest.mark.parametrize("wrap", [lambda f: f, ms.jit], ids=["eager", "jit"])


def normal(*shape, seed=0):
    return ms.Tensor(np.random.default_rng(seed).standard_normal(shape).astype(np.float32))


def close(actual, expected):
    np.testing.assert_allclose(actual.asnumpy(), expected.asnumpy(), rtol=2e-4, atol=2e-5)


class Attention(nn.Cell):
    """Its tables and mask are computed from parameters, so that they need gradients too."""

    def __init__(self, ours):
        super().__init__()
        self.ours = ours
        self.weight, self.bias = ms.Parameter(normal(8, seed=1)), ms.Parameter(normal(8, seed=2))
        self.angles, self.mask = ms.Parameter(normal(1, 6, 8)), ms.Parameter(normal(6, 6))
        self.rotation = lw.Rotation(8)

    def construct(self, x):
        cos, sin, mask = ops.cos(self.angles), ops.sin(self.angles), 2 * self.mask
        if self.ours:
            q = lms.rope(lms.layer_norm(x, self.weight, self.bias), cos, sin, self.rotation)
            p = lms.softmax(q @ q.swapaxes(1, 2), scale=0.25, mask=mask)
            return -lms.log_softmax(lms.rms_norm(p @ x, self.weight))[..., 0].mean()
        q, _, _ = ops.LayerNorm(-1, -1, 1e-5)(x, self.weight, self.bias)
        q = q * cos + ops.cat([-q[..., 4:], q[..., :4]], -1) * sin
        y = ops.softmax(0.25 * (q @ q.swapaxes(1, 2)) + mask) @ x
        y = y * ops.rsqrt((y * y).mean(-1, True) + 1e-6) * self.weight
        return -ops.log_softmax(y)[..., 0].mean()


def train(model, wrap):
    step, x = wrap(ms.value_and_grad(model, None, model.trainable_params())), normal(3, 6, 8)
    optimiser, losses = nn.SGD(model.trainable_params(), 0.1), []
    for _ in range(5):
        loss, slopes = step(x)
        optimiser(slopes)
        losses.append(float(loss))
    return losses


@both_modes
def test_training_follows_mindspores_own_operators(wrap):
    ours, theirs = Attention(True), Attention(False)
    losses = train(ours, wrap)
    assert losses == pytest.approx(train(theirs, lambda f: f), rel=1e-4)
    assert losses[-1] < losses[0]
    for one, other in zip(ours.trainable_params(), theirs.trainable_params(), strict=True):
        close(one, other)


def test_a_graph_for_each_shape_but_none_for_an_unknown_one():
    class Model(nn.Cell):
        @ms.jit
        def construct(self, x):
            return lms.softmax(x, 0)

    model = Model()
    model.set_inputs(ms.Tensor(shape=[None, 8], dtype=ms.float32))
    with pytest.raises(ValueError, match=r"x: ops\.Custom needs static shapes"):
        model(normal(3, 8))
    model = Model()
    for rows in 3, 5:
        close(model(normal(rows, 8)), ops.softmax(normal(rows, 8), 0))


def test_views_and_tensors_of_no_size():
    x = normal(6, 4)
    close(lms.softmax(x.T[1:, ::2]), ops.softmax(x.T[1:, ::2]))
    assert lms.layer_norm(x[:0]).shape == (0, 4)
    assert float(lms.softmax(ms.Tensor(3.0))) == 1
    slope = ms.grad(lambda weight: lms.rms_norm(x[:0], weight))(normal(4))
    assert not slope.asnumpy().any()


def test_a_rotation_from_a_matrix():
    x, cos, sin = normal(3, 8), normal(3, 4, seed=1), normal(3, 4, seed=2)
    rotation = lw.Rotation.from_matrix(lw.Rotation(8, "interleaved").matrix)
    close(
        lms.rope(x, cos, sin, rotation, per_pair=True),
        lms.rope(x, cos, sin, "interleaved", per_pair=True),
    )


@both_modes
def test_a_second_derivative_is_refused(wrap):
    def loss(x):
        return (lms.softmax(x) * x).sum()

    def slope(x):
        return (ms.grad(loss)(x) * x).sum()

    with pytest.raises(RuntimeError, match=r"(?i)bprop"):
        wrap(ms.grad(slope))(normal(4)).asnumpy()


X = normal(200, 300, 8)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: lms.softmax(X, 3), np.exceptions.AxisError, "axis"),
        (lambda: lms.softmax(X, (1, -2)), ValueError, "axis: duplicate"),
        (lambda: lms.softmax(X, scale=ms.Tensor(2.0)), TypeError, "scale: expected a constant"),
        (lambda: lms.softmax(X, softcap=0.0), ValueError, "softcap: "),
        (lambda: lms.softmax(X, masked_rows="0"), ValueError, "masked_rows: "),
        (lambda: lms.softmax(X, mask=normal(200, 8)), ValueError, r"mask: has shape \[200, 8\]"),
        (lambda: lms.softmax(X, mask=X.astype(ms.int8)), TypeError, "mask: type Int8"),
        (lambda: lms.softmax(X.astype(ms.int32)), TypeError, "x: type Int32"),
        (lambda: lms.softmax(X.asnumpy()), TypeError, "x: expected a MindSpore tensor"),
        (lambda: lms.layer_norm(X, (8,)), TypeError, "weight: expected a MindSpore tensor"),
        (lambda: lms.layer_norm(X, None, 0), TypeError, "bias: .* axis="),
        (lambda: lms.rms_norm(X, -1), TypeError, "weight: .* axis="),
        (lambda: lms.layer_norm(X, normal(300)), ValueError, r"weight: has shape \[300\]"),
        (lambda: lms.rms_norm(X, eps=-1), ValueError, "eps: "),
        (lambda: lms.rope(X, X[0], X[0]), ValueError, r"cos: has shape \[300, 8\]"),
        (lambda: lms.rope(X, X, X, "halves"), ValueError, "rotation: "),
        (lambda: lms.rope(X, X, X, normal(6, 6)), ValueError, "rotation: |x: "),
        (lambda: lms.rope(X, X, X, normal(8, 8), per_pair=True), ValueError, "per_pair: "),
        (
            lambda: lms.rope(*[normal(120)] * 3, lw.Rotation(120, blocks=[2] * 60)),
            ValueError,
            "rotation: expected at most 59 blocks",
        ),
    ],
)
def test_an_error_names_the_argument(call, error, message):
    with pytest.raises(error, match=f"^{message}"):
        call()


def test_an_error_names_the_argument_in_a_graph():
    @ms.jit
    def wrong(x):
        return lms.layer_norm(x, x[0])

    with pytest.raises(ValueError, match="weight: has shape"):
        wrong(X)


def test_integer_weight_is_rejected_in_a_graph():
    @ms.jit
    def normalise(x):
        return lms.layer_norm(x, 0)

    with pytest.raises(TypeError, match=r"weight: .* axis="):
        normalise(X)


@pytest.mark.parametrize("value", [1e-60, 1e-42])
@pytest.mark.parametrize(("operator", "name"), [(lms.rms_norm, "eps"), (lms.softmax, "scale")])
def test_option_that_underflows_f32_is_exact_or_rejected(operator, name, value):
    magnitude = value**0.5 if name == "eps" else 1 / value
    x = ms.Tensor(np.array([magnitude, -magnitude]))
    expected = [0.5**0.5, -(0.5**0.5)] if name == "eps" else 1 / (1 + np.exp([-2, 2]))

    def bind_option(option):
        options = {name: option}

        def run(x):
            return operator(x, **options)

        return run

    np.testing.assert_allclose(bind_option(value)(x).asnumpy(), expected, 1e-14)
    np.testing.assert_allclose(ms.jit(bind_option(Decimal(value)))(x).asnumpy(), expected, 1e-14)
    close(ms.jit(bind_option(0))(x), bind_option(0.0)(x))
    with pytest.raises(ValueError, match=f"{name}: is .* rounded it to float32"):
        ms.jit(bind_option(value))(x)


def test_a_position_outside_the_table_gives_its_status():
    with pytest.raises(RuntimeError, match=r"lw_mindspore_rope\) is 5"):
        lms.rope(X[0], X[0], X[0], positions=ms.Tensor([300])).asnumpy()


def test_the_samples_in_the_docs():
    run_python("docs/mindspore.md")
