"""The papers' formulas written out as they stand: the oracles for our faster forms."""

import torch
import torch.nn.functional as F


def resampler_attention(block, x, audio, mask=None):
    """Every audio token goes through the block's norm and its key and value projections."""
    return block.cross(x, block.ln_3(audio), mask)


def _graph_layer(nodes, relations, own):
    """Masked attention over all the nodes, once for each relation. Returns the last's logits."""
    total = 0 if own is None else own(nodes)[:, None]
    for relation, allowed in relations:
        heads, width = relation.weight.shape[:2]
        messages = F.linear(nodes, relation.weight.flatten(0, 1))
        messages = messages.view(*nodes.shape[:2], heads, width).transpose(1, 2)
        left, right = messages @ relation.left, messages @ relation.right
        logits = F.leaky_relu(left[..., None] + right[..., None, :], 0.1)
        weights = logits.masked_fill(~allowed[:, None], -1e30).softmax(-1) * allowed[:, None]
        total = total + weights @ messages
    return total.transpose(1, 2).flatten(2), logits


def eaglenet_pairs(head, texts, frames, mask, noise, unread=None):
    """Scores, pooled frames and spreads, with each of (videos, texts) as a pair of its own.

    `noise` is (videos, texts, candidates, width). `unread` has the second layer's other weights:
    two relations and a linear map, which the released code runs and nothing reads.
    """
    shape, count, graph = (len(frames), len(texts)), frames.shape[1], head.graph
    text = texts.repeat(len(frames), 1)
    frames, mask = (each.repeat_interleave(len(texts), 0) for each in (frames, mask))
    spread = head.radius(F.cosine_similarity(text[:, None], frames, dim=-1) * mask).exp()
    candidates = text[:, None] + noise.flatten(0, 1) * spread[:, None]
    nodes = torch.cat(
        [frames if head.positions is None else frames + head.positions, candidates], 1
    )
    is_frame = torch.arange(nodes.shape[1], device=nodes.device) < count
    real = F.pad(mask, (0, candidates.shape[1]), value=True)[:, None]
    edges = {
        "tt": real & (~is_frame[:, None] & ~is_frame),
        "ff": real & (is_frame[:, None] & is_frame),
        "tf": real & (is_frame[:, None] != is_frame),
        "all": real.expand(-1, nodes.shape[1], -1),
    }
    first = [(relation, edges[name]) for name, relation in graph.relations.items()]
    nodes = F.dropout(_graph_layer(nodes, first, graph.own)[0].relu(), 0.5, head.training)
    second = [(unread[0], edges["tt"]), (unread[1], edges["ff"])] if unread else []
    _, logits = _graph_layer(nodes, [*second, (graph.second, edges["tf"])], unread and unread[2])
    logits = (logits[:, :, :count, count:].mean(1) * mask[..., None]).sum(1) / mask.sum(1)[:, None]
    chosen = (logits.softmax(-1)[..., None] * candidates).sum(1)

    pool, normed = head.pooling, head.pooling.ln_1(frames)
    logits = (pool.key(normed) @ pool.query(pool.ln_1(chosen))[..., None])[..., 0]
    weights = (logits / text.shape[-1] ** 0.5).masked_fill(~mask, -torch.inf).softmax(-1)
    mixed = pool.ln_2(pool.out((weights[..., None] * pool.value(normed)).sum(1)))
    pooled = F.normalize(pool.ln_3(mixed + pool.dropout(pool.fc(mixed))), dim=-1)
    scores = (F.normalize(chosen, dim=-1) * pooled).sum(-1)
    return [each.unflatten(0, shape) for each in (scores, pooled, spread)]
