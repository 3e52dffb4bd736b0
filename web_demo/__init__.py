"""The browser demo: a static page that plays a TFLite model, its builder and its server."""
