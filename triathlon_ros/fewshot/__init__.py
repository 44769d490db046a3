"""Labels that are taught by a few views: the embedder, the gallery and the store."""
