"""Image files: their pixels, their keywords, their sidecars, and pictures drawn from them."""
