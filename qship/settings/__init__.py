"""Every setting of `export` and `verify`: one dataclass field gives its flag, its keyword and its TOML key.

They stand here, and import nothing heavy, so that `from qship import to_tflite` has its types even where a
user's `export.py` hides that package.
"""
