"""Triton kernels for the layers of a very narrow GPT-2, for all the runs of a stack at once.

At width 32 a GPU spends its time moving activations, not multiplying them. So each kernel is a whole residual branch
that reads the stream once and writes it once. With BACKWARD it recomputes the branch, and adds to the stream's gradient
in place. Products take LOW (bfloat16) inputs; all else is float32.

Program (chunk, run) takes SEQUENCES rows of one run's batch. PARAMS points at the layer's first parameter in a matrix
with a row per run, in transformers' order. Each chunk writes its own copy of the gradients to GRADS, laid out likewise.
There are no atomic additions, so a run's result is the same to the bit whatever else is in the stack.
"""

import math

import triton
import triton.language as tl

SEQUENCES = tl.constexpr(5)
TILE = tl.constexpr(64)
EPSILON = tl.constexpr(1e-5)
LOG2_E = tl.constexpr(math.log2(math.e))
LINEAR, CUBIC = tl.constexpr(2 * math.sqrt(2 / math.pi)), tl.constexpr(2 * math.sqrt(2 / math.pi) * 0.044715)
kernel = triton.jit(do_not_specialize=["batch", "length"])  # a roll-out meets every length


@triton.jit
def _locate(PARAMS: tl.tensor, GRADS: tl.tensor, num_params: tl.int32, batch: tl.int32, length: tl.int32) -> tuple:
    """This program's parameters and gradients, the index of its first token, and its number of rows."""
    chunk, run = tl.program_id(0), tl.program_id(1).to(tl.int64)
    first_token = (run * batch + chunk * SEQUENCES) * length
    num_rows = tl.minimum(SEQUENCES, batch - chunk * SEQUENCES)
    return PARAMS + run * num_params, GRADS + (run * tl.num_programs(0) + chunk) * num_params, first_token, num_rows


@triton.jit
def _grid(ROWS: tl.constexpr, COLUMNS: tl.constexpr, STRIDE: tl.constexpr) -> tl.tensor:
    return tl.arange(0, ROWS)[:, None] * STRIDE + tl.arange(0, COLUMNS)[None, :]


@triton.jit
def _column_sums(tile: tl.tensor) -> tl.tensor:
    """Each sum 16 times over. A product with ones is far cheaper than adding across threads."""
    return tl.dot(tl.trans(tile), tl.full((TILE, 16), 1.0, tl.float32).to(tile.dtype))


@triton.jit
def _norm(x: tl.tensor, PARAMS: tl.tensor, WIDTH: tl.constexpr) -> tuple:
    """Layer norm: its output, and the standardised input and the scale that its gradient needs."""
    columns = tl.arange(0, WIDTH)
    centred = x - tl.sum(x, 1)[:, None] / WIDTH
    scale = tl.rsqrt(tl.sum(centred * centred, 1) / WIDTH + EPSILON)[:, None]
    unit = centred * scale
    return unit * tl.load(PARAMS + columns)[None, :] + tl.load(PARAMS + WIDTH + columns)[None, :], unit, scale


@triton.jit
def _norm_backward(
    d_normed: tl.tensor, unit: tl.tensor, scale: tl.tensor, PARAMS: tl.tensor, WIDTH: tl.constexpr
) -> tuple:
    """The gradients of the input, the gain and the shift."""
    d_unit = d_normed * tl.load(PARAMS + tl.arange(0, WIDTH))[None, :]
    d_x = scale * (d_unit - (tl.sum(d_unit, 1)[:, None] + unit * tl.sum(d_unit * unit, 1)[:, None]) / WIDTH)
    return d_x, tl.sum(d_normed * unit, 0), tl.sum(d_normed, 0)


@triton.jit
def _softmax(scores: tl.tensor, SCALE: tl.constexpr) -> tuple:
    """The softmax of SCALE * scores as odds and their total, and the top score, which has odds of 1."""
    top = tl.max(scores, 1)
    odds = tl.exp2(scores * (SCALE * LOG2_E) - (top * (SCALE * LOG2_E))[:, None])
    return odds, tl.sum(odds, 1), top


@kernel
def attention(
    X: tl.tensor, OUT: tl.tensor, PARAMS: tl.tensor, GRADS: tl.tensor, num_params: tl.int32, batch: tl.int32,
    length: tl.int32, SCRATCH: tl.tensor, WIDTH: tl.constexpr, LOW: tl.constexpr, HEADS: tl.constexpr,
    BLOCK: tl.constexpr, BACKWARD: tl.constexpr,
) -> None:  # fmt: skip
    """OUT = X + attention(norm(X)), with a program for each row. A head is too narrow for a matrix unit, so it is
    picked by zeroing the others. BACKWARD only fills SCRATCH for `attention_backward`; one kernel would run out of
    registers.
    """
    run, positions, columns = tl.program_id(1).to(tl.int64), tl.arange(0, BLOCK), tl.arange(0, WIDTH)
    PARAMS, first_token = PARAMS + run * num_params, (run * batch + tl.program_id(0)) * length
    W_IN, B_IN = (
        PARAMS + 2 * WIDTH + _grid(WIDTH, WIDTH, 3 * WIDTH),
        PARAMS + (2 + 3 * WIDTH) * WIDTH + columns[None, :],
    )
    W_OUT, B_OUT = PARAMS + (5 + 3 * WIDTH) * WIDTH, PARAMS + (5 + 4 * WIDTH) * WIDTH + columns[None, :]
    at, real = first_token * WIDTH + _grid(BLOCK, WIDTH, WIDTH), positions[:, None] < length
    SCALE: tl.constexpr = (WIDTH // HEADS) ** -0.5

    x = tl.load(X + at, real, 0.0)
    normed = _norm(x, PARAMS, WIDTH)[0].to(LOW)
    q = (tl.dot(normed, tl.load(W_IN).to(LOW)) + tl.load(B_IN)).to(LOW)
    k = tl.dot(normed, tl.load(W_IN + WIDTH).to(LOW)).to(LOW)  # a key bias shifts all of a query's scores alike
    v = (tl.dot(normed, tl.load(W_IN + 2 * WIDTH).to(LOW)) + tl.load(B_IN + 2 * WIDTH)).to(LOW)
    w_out = tl.load(W_OUT + _grid(WIDTH, WIDTH, WIDTH)).to(LOW)
    mixed = tl.zeros((BLOCK, WIDTH), tl.float32)
    if BACKWARD:
        d_mixed = tl.dot(tl.load(OUT + at, real, 0.0).to(LOW), tl.trans(w_out)).to(LOW)
        SCRATCH += first_token * 4 * WIDTH + _grid(BLOCK, WIDTH, 4 * WIDTH)
        d_q, d_k, d_v = mixed, mixed, mixed
    for head in range(HEADS):
        mine = (columns // (WIDTH // HEADS) == head)[None, :]
        scores = tl.dot(tl.where(mine, q, 0.0).to(LOW), tl.trans(k))
        odds, total, _ = _softmax(tl.where(positions[:, None] >= positions[None, :], scores, -1e30), SCALE)
        if BACKWARD:
            probs = odds * (1 / total)[:, None]
            mixed = tl.where(mine, tl.dot(probs.to(LOW), v), mixed)
            d_v = tl.where(mine, tl.dot(tl.trans(probs.to(LOW)), d_mixed), d_v)
            d_probs = tl.dot(tl.where(mine, d_mixed, 0.0).to(LOW), tl.trans(v))
            d_scores = (probs * (d_probs - tl.sum(probs * d_probs, 1)[:, None])).to(LOW)
            d_q = tl.where(mine, tl.dot(d_scores, k), d_q)
            d_k = tl.where(mine, tl.dot(tl.trans(d_scores), q), d_k)
        else:
            mixed = tl.where(mine, tl.dot(odds.to(LOW), v) * (1 / total)[:, None], mixed)
    if BACKWARD:
        tl.store(SCRATCH, d_q * SCALE, real)
        tl.store(SCRATCH + WIDTH, d_k * SCALE, real)
        tl.store(SCRATCH + 2 * WIDTH, d_v, real)
        tl.store(SCRATCH + 3 * WIDTH, mixed, real)
    else:
        tl.store(OUT + at, x + tl.dot(mixed.to(LOW), w_out) + tl.load(B_OUT), real)


@kernel
def attention_backward(
    X: tl.tensor, D_X: tl.tensor, PARAMS: tl.tensor, GRADS: tl.tensor, num_params: tl.int32, batch: tl.int32,
    length: tl.int32, SCRATCH: tl.tensor, WIDTH: tl.constexpr, LOW: tl.constexpr,
) -> None:  # fmt: skip
    """Back through the projections. A token's row of SCRATCH holds the gradients of its query, key and value, and the
    heads' output."""
    PARAMS, GRADS, first_token, num_rows = _locate(PARAMS, GRADS, num_params, batch, length)
    columns, parts = tl.arange(0, WIDTH), tl.arange(0, 4 * WIDTH)
    at_in, is_gradient = 2 * WIDTH + parts[:, None] + columns[None, :] * 3 * WIDTH, parts < 3 * WIDTH
    w_in_transposed = tl.load(PARAMS + at_in, is_gradient[:, None], 0.0).to(LOW)
    d_w_in_transposed, d_w_out = tl.zeros((4 * WIDTH, WIDTH), tl.float32), tl.zeros((WIDTH, WIDTH), tl.float32)
    d_b_in, vector = tl.zeros((4 * WIDTH, 16), tl.float32), tl.zeros((WIDTH,), tl.float32)
    d_b_out, d_gain, d_shift = vector, vector, vector

    for start in range(0, num_rows * length, TILE):
        tokens, real = first_token + start, start + tl.arange(0, TILE)[:, None] < num_rows * length
        at = tokens * WIDTH + _grid(TILE, WIDTH, WIDTH)
        normed, unit, scale = _norm(tl.load(X + at, real, 0.0), PARAMS, WIDTH)
        d_out = tl.load(D_X + at, real, 0.0)
        d_parts = tl.load(SCRATCH + tokens * 4 * WIDTH + _grid(TILE, 4 * WIDTH, 4 * WIDTH), real, 0.0)
        mixed = tl.load(SCRATCH + (tokens * 4 + 3) * WIDTH + _grid(TILE, WIDTH, 4 * WIDTH), real, 0.0)
        d_w_out += tl.dot(tl.trans(mixed), d_out.to(LOW))
        d_b_out += tl.sum(d_out, 0)
        d_w_in_transposed += tl.dot(tl.trans(d_parts), normed.to(LOW))
        d_b_in += _column_sums(d_parts)
        d_x, gain, shift = _norm_backward(tl.dot(d_parts, w_in_transposed), unit, scale, PARAMS, WIDTH)
        d_gain, d_shift = d_gain + gain, d_shift + shift
        tl.store(D_X + at, d_out + d_x, real)

    tl.store(GRADS + columns, d_gain)
    tl.store(GRADS + WIDTH + columns, d_shift)
    tl.store(GRADS + at_in, d_w_in_transposed, is_gradient[:, None])
    tl.store(GRADS + (2 + 3 * WIDTH) * WIDTH + parts, tl.where(parts // WIDTH == 1, 0, tl.max(d_b_in, 1)), is_gradient)
    tl.store(GRADS + (5 + 3 * WIDTH) * WIDTH + _grid(WIDTH, WIDTH, WIDTH), d_w_out)
    tl.store(GRADS + (5 + 4 * WIDTH) * WIDTH + columns, d_b_out)


@kernel
def mlp(
    X: tl.tensor, OUT: tl.tensor, PARAMS: tl.tensor, GRADS: tl.tensor, num_params: tl.int32, batch: tl.int32,
    length: tl.int32, WIDTH: tl.constexpr, LOW: tl.constexpr, BACKWARD: tl.constexpr,
) -> None:  # fmt: skip
    """OUT = X + mlp(norm(X)), with GPT-2's GELU written as x * sigmoid(ax + bx³)."""
    PARAMS, GRADS, first_token, num_rows = _locate(PARAMS, GRADS, num_params, batch, length)
    INNER: tl.constexpr = 4 * WIDTH
    columns = tl.arange(0, WIDTH)
    at_in, at_in_bias = 2 * WIDTH + _grid(WIDTH, INNER, INNER), (2 + INNER) * WIDTH + tl.arange(0, INNER)
    at_out, at_out_bias = (6 + INNER) * WIDTH + _grid(INNER, WIDTH, WIDTH), (6 + 2 * INNER) * WIDTH + columns
    w_in, w_out = tl.load(PARAMS + at_in).to(LOW), tl.load(PARAMS + at_out).to(LOW)
    d_w_in_transposed, d_w_out = tl.zeros((INNER, WIDTH), tl.float32), tl.zeros((INNER, WIDTH), tl.float32)
    d_b_in, vector = tl.zeros((INNER, 16), tl.float32), tl.zeros((WIDTH,), tl.float32)
    d_b_out, d_gain, d_shift = vector, vector, vector

    for start in range(0, num_rows * length, TILE):
        at = (first_token + start) * WIDTH + _grid(TILE, WIDTH, WIDTH)
        real = start + tl.arange(0, TILE)[:, None] < num_rows * length
        x = tl.load(X + at, real, 0.0)
        normed, unit, scale = _norm(x, PARAMS, WIDTH)
        normed = normed.to(LOW)
        inner = tl.dot(normed, w_in) + tl.load(PARAMS + at_in_bias)[None, :]
        square = inner * inner
        root = tl.rsqrt(1 + tl.exp2(inner * (-LOG2_E * LINEAR - LOG2_E * CUBIC * square)))
        gate = root * root  # a third of the instructions of a division
        active = (inner * gate).to(LOW)
        if BACKWARD:
            slope = gate + inner * gate * (1 - gate) * (LINEAR + 3 * CUBIC * square)
            d_out = tl.load(OUT + at, real, 0.0)
            d_w_out += tl.dot(tl.trans(active), d_out.to(LOW))
            d_b_out += tl.sum(d_out, 0)
            d_inner = tl.dot(d_out.to(LOW), tl.trans(w_out)) * slope
            d_w_in_transposed += tl.dot(tl.trans(d_inner.to(LOW)), normed)
            d_b_in += _column_sums(d_inner.to(LOW))
            d_x, gain, shift = _norm_backward(tl.dot(d_inner.to(LOW), tl.trans(w_in)), unit, scale, PARAMS, WIDTH)
            d_gain, d_shift = d_gain + gain, d_shift + shift
            tl.store(OUT + at, d_out + d_x, real)
        else:
            tl.store(OUT + at, x + tl.dot(active, w_out) + tl.load(PARAMS + at_out_bias)[None, :], real)

    if BACKWARD:
        tl.store(GRADS + columns, d_gain)
        tl.store(GRADS + WIDTH + columns, d_shift)
        tl.store(GRADS + at_in, tl.trans(d_w_in_transposed))
        tl.store(GRADS + at_in_bias, tl.max(d_b_in, 1))
        tl.store(GRADS + at_out, d_w_out)
        tl.store(GRADS + at_out_bias, d_b_out)


@kernel
def head(
    X: tl.tensor, D_X: tl.tensor, PARAMS: tl.tensor, GRADS: tl.tensor, num_params: tl.int32, batch: tl.int32,
    length: tl.int32, LABELS: tl.tensor, SHARES: tl.tensor, LOSSES: tl.tensor, vocab_size: tl.int32,
    WIDTH: tl.constexpr, LOW: tl.constexpr, VOCAB: tl.constexpr,
) -> None:  # fmt: skip
    """The last norm, the output matrix and each token's cross-entropy times its share, with all their gradients."""
    PARAMS, GRADS, first_token, num_rows = _locate(PARAMS, GRADS, num_params, batch, length)
    tokens, columns = tl.arange(0, VOCAB), tl.arange(0, WIDTH)
    at_matrix, in_vocab = 2 * WIDTH + _grid(VOCAB, WIDTH, WIDTH), tokens < vocab_size
    matrix = tl.load(PARAMS + at_matrix, in_vocab[:, None], 0.0).to(LOW)
    d_matrix = tl.zeros((VOCAB, WIDTH), tl.float32)
    d_gain, d_shift = tl.zeros((WIDTH,), tl.float32), tl.zeros((WIDTH,), tl.float32)

    for start in range(0, num_rows * length, TILE):
        which, real = first_token + start + tl.arange(0, TILE), start + tl.arange(0, TILE) < num_rows * length
        at = which[:, None] * WIDTH + columns[None, :]
        normed, unit, scale = _norm(tl.load(X + at, real[:, None], 0.0), PARAMS, WIDTH)
        normed = normed.to(LOW)
        logits = tl.where(in_vocab[None, :], tl.dot(normed, tl.trans(matrix)), -1e30)
        is_label, share = (
            tl.load(LABELS + which, real, 0)[:, None] == tokens[None, :],
            tl.load(SHARES + which, real, 0.0),
        )
        label_logit = tl.sum(tl.where(is_label, logits, 0.0), 1)
        odds, total, top = _softmax(logits, 1.0)
        tl.store(LOSSES + which, share * (top + tl.log(total) - label_logit), real)
        d_logits = (odds * (share / total)[:, None] - tl.where(is_label, share[:, None], 0.0)).to(LOW)
        d_matrix += tl.dot(tl.trans(d_logits), normed)
        d_x, gain, shift = _norm_backward(tl.dot(d_logits, matrix), unit, scale, PARAMS, WIDTH)
        d_gain, d_shift = d_gain + gain, d_shift + shift
        tl.store(D_X + at, d_x, real[:, None])

    tl.store(GRADS + columns, d_gain)
    tl.store(GRADS + WIDTH + columns, d_shift)
    tl.store(GRADS + at_matrix, d_matrix, in_vocab[:, None])


@kernel
def embeddings_backward(
    IDS: tl.tensor, D_X: tl.tensor, PARAMS: tl.tensor, GRADS: tl.tensor, num_params: tl.int32, batch: tl.int32,
    length: tl.int32, vocab_size: tl.int32, WIDTH: tl.constexpr, LOW: tl.constexpr, VOCAB: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """A product with one-hot rows. Most tokens are one of a few, so a scatter would collide all the time."""
    _, GRADS, first_token, num_rows = _locate(PARAMS, GRADS, num_params, batch, length)
    tokens, positions = tl.arange(0, VOCAB), tl.arange(0, BLOCK)
    d_tokens, d_positions = tl.zeros((VOCAB, WIDTH), tl.float32), tl.zeros((BLOCK, WIDTH), tl.float32)
    for row in range(num_rows):
        first, real = first_token + row * length, positions < length
        d_x = tl.load(D_X + first * WIDTH + _grid(BLOCK, WIDTH, WIDTH), real[:, None], 0.0)
        one_hot = tl.where(tokens[:, None] == tl.load(IDS + first + positions, real, -1)[None, :], 1.0, 0.0)
        d_tokens += tl.dot(one_hot.to(LOW), d_x.to(LOW))
        d_positions += d_x
    tl.store(GRADS + _grid(VOCAB, WIDTH, WIDTH), d_tokens, tokens[:, None] < vocab_size)
    tl.store(GRADS + vocab_size * WIDTH + _grid(BLOCK, WIDTH, WIDTH), d_positions, positions[:, None] < length)
