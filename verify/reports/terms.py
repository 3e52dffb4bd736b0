"""The HTML report's words, explained for a reader who has not read the manual."""

from qship.grounds import Rule

RULES: dict[Rule, tuple[str, str]] = {
    "outputs": (
        "The outputs match in form",
        "They have the model's shapes, and a detector finds its objects.",
    ),
    "detections": (
        "Detections are close",
        "Each detected object is paired with one of the model's, so their order does not count.",
    ),
    "finite": ("Values are numbers", "NaN (not a number) and infinity never match a value of the model."),
    "stable": (
        "The model is steady enough to judge by",
        "Its own answer must not jump when its arithmetic is rounded a little differently.",
    ),
    "variation": (
        "What varies is kept",
        "In each slice of the output, such as one row, column or channel, the error must be small beside "
        "how much that slice changes from sample to sample. This finds a small quantity, such as a score, "
        "that rounding has erased beside a large one.",
    ),
    "classes": (
        "Each class is kept",
        "The file must give each class where the model does, so that a rare one cannot vanish unseen. "
        "An overlap of 100% means no misses and no false alarms.",
    ),
    "values": (
        "Values are close",
        "Each value may be off by atol + rtol × the model's value, so a large value may be off by more "  # noqa: RUF001
        "than atol. The worst value is the one with the largest error for its tolerance.",
    ),
    "labels": ("Labels agree", "Whole numbers and flags are the same as the model's, or they are wrong."),
    "mean": ("The mean error is small", "A file may not be a little wrong everywhere."),
    "measure": ("Your own measure", "Your domain's measure says how much of the model's answer is kept."),
    "decisions": (
        "Decisions agree",
        "The file must make the model's choice. A near-tie, where the model scores both choices alike, "
        "counts neither way. A changed choice loses the difference between the model's two scores.",
    ),
    "moves": ("The samples move the output", "Samples that all give one answer prove nothing."),
}

PRECISIONS = {
    "fp32": "32-bit floats",
    "fp16": "weights rounded to 16-bit floats",
    "int8-weights": "weights rounded to 8-bit integers",
    "int8-dynamic": "8-bit weights, and layer inputs rounded to 8 bits on each call",
    "int4-weights": "weights rounded to 4-bit integers",
    "int8": "8-bit integer arithmetic in the main layers",
    "int8-full": "8-bit integer arithmetic throughout",
    "int16x8": "8-bit weights and 16-bit integer arithmetic",
}

FIGURES = {
    "Largest error": "The greatest difference between a value of the file and the model's.",
    "Mean error": "The average of those differences.",
    "atol": "Absolute tolerance: the error that a value near 0 may have. A small slice may get less.",
    "rtol": "Relative tolerance: the further error that a value may have, as a share of its size.",
    "Passes at": "The least --atol under which every value would count as close.",
}

# Each is shown where its word occurs.
KEPT = {
    "cosine": "A cosine of 1 means that two vectors point the same way.",
    "peaks": "Peaks are the values that stand out from the rest.",
    "overlap": "An overlap of 100% means no misses and no false alarms.",
    "slice": "A slice is one row, column or channel of the output.",
}

MEASUREMENTS = {
    "instructions": "For one call, on an emulated processor. They are not cycles.",
    "flash": "Bytes of code and constants.",
    "ram": "Bytes of working memory.",
    "stack": "Bytes of stack.",
    "samples": "An emulator is slow, so it runs only this many.",
}
