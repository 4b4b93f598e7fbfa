"""A head in torch's calls, against which the graph and the methods are checked."""

from edge_secl.methods.interpreter import reduced, to_torch


def head_logits(head, values):
    device = values[head.taps[0].source].device
    terms = (reduced(values[tap.source], tap.reduce).float() @ to_torch(tap.weight, device).T for tap in head.taps)
    return sum(terms, to_torch(head.bias, device)) * head.scale
