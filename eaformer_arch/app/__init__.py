"""`eaformer app`: restoring photos from a page in the browser."""
