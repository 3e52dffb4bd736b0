"""Every setting of `export` and `verify`: one dataclass field gives its flag, its keyword and its TOML key.

They import nothing heavy, so that a command can read its flags before it starts torch.
"""
