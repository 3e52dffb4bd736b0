"""The graph that lowering builds, that passes change and that back ends write."""
