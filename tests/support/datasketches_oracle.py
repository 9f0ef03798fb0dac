"""Apache DataSketches behind functions of built-in values, for calls through `RemoteModule`."""

from types import SimpleNamespace

import datasketches


def build_theta(values, precision=12, trim=True, seed=9001):
    sketch = datasketches.update_theta_sketch(precision, seed=seed)
    for value in values:
        sketch.update(value)
    if trim:
        sketch.trim()
    summary = _summarize_theta(sketch)
    summary.image = sketch.compact().serialize()
    summary.compressed_image = sketch.compact().serialize(True)
    summary.unordered_image = sketch.compact(False).serialize()
    return summary


def read_theta(image):
    return _summarize_theta(datasketches.compact_theta_sketch.deserialize(image))


def combine_theta(left_image, right_image, precision):
    """Return the union, the intersection and the difference of two sketches."""
    operands = [*map(datasketches.compact_theta_sketch.deserialize, (left_image, right_image))]
    union = datasketches.theta_union(precision)
    intersection = datasketches.theta_intersection()
    for operand in operands:
        union.update(operand)
        intersection.update(operand)
    difference = datasketches.theta_a_not_b().compute(*operands)
    return [*map(_summarize_theta, (union.get_result(), intersection.get_result(), difference))]


def _summarize_theta(sketch):
    return SimpleNamespace(
        theta=sketch.theta64, hashes=sorted(sketch), estimate=sketch.get_estimate()
    )


def build_hll(values, precision=12, width="HLL_8"):
    sketch = datasketches.hll_sketch(precision, getattr(datasketches, width))
    for value in values:
        sketch.update(value)
    return SimpleNamespace(
        image=sketch.serialize_compact(), updatable_image=sketch.serialize_updatable()
    )


def read_hll(image):
    """Return the sketch's properties. The bounds are at three standard deviations."""
    sketch = datasketches.hll_sketch.deserialize(image)
    return SimpleNamespace(
        precision=sketch.lg_config_k,
        is_empty=sketch.is_empty(),
        lower_bound=sketch.get_lower_bound(3),
        upper_bound=sketch.get_upper_bound(3),
    )


def merge_hll(images, precision):
    union = datasketches.hll_union(precision)
    for image in images:
        union.update(datasketches.hll_sketch.deserialize(image))
    return SimpleNamespace(
        estimate=union.get_estimate(), image=union.get_result().serialize_compact()
    )
