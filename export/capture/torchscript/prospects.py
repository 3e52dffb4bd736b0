"""This decides whether the dynamo exporter is worth its seconds, once the tracer's graph is refused."""

import re

from qship import BadInputError
from qship.formats.model_file import ModelFile
from qship.formats.onnx_subgraphs import nodes_in

# The tracer writes ONNX ops with these prefixes of its own accord, where dynamo may not.
_TRACERS_OWN = ("If", "Loop", "Sequence", "SplitToSeq", "ConcatFromSeq", "Optional", "NonZero", "Scatter")
_SIZED_BY_VALUES = {"nonzero", "argwhere", "masked_select"}
# Neither exporter can translate these ATen ops.
_UNKNOWN_TO_BOTH = re.compile(
    r"(di|l|poly|i|mvl)gammac?|erfinv|i0|special_(erfinv|ndtri|i[01]e?|zeta|\w*(bessel|gamma|polynomial)\w*)"
    r"|(linalg_)?(p?inv(erse)?|matrix_(exp|rank)|slogdet|cholesky|qr|svd(vals)?|eig(vals)?h?|solve|lstsq|lu)(_\w+)?"
    r"|nanmedian|mode|histc|cov|corrcoef|unique_consecutive|searchsorted"
    r"|poisson|nextafter|pdist|gcd|lcm|frexp|histogram(dd)?|binomial|randperm|put|index_reduce|nonzero_static"
    r"|geqrf|orgqr|ormqr|triangular_solve|linalg_(householder_product|ldl_\w+)|special_airy_ai|segment_reduce"
    r"|fractional_max_pool[23]d"
)


def dynamo_may_accept(traced: ModelFile, error: BadInputError, calls: frozenset[str]) -> bool:
    assert traced.onnx
    left = {node.op_type for node in nodes_in(traced.onnx.graph) if node.domain.endswith(("aten", "prim"))}
    without_lowering: set[str] = set(getattr(error, "ops", ())) - left
    return not (
        any(map(_UNKNOWN_TO_BOTH.fullmatch, left))
        or any(node.op_type == "Dropout" for node in nodes_in(traced.onnx.graph))  # Only a random one stays.
        or any(not op.startswith(_TRACERS_OWN) for op in without_lowering)
        or ("NonZero" in without_lowering and calls & _SIZED_BY_VALUES)
    )
