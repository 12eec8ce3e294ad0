"""Documents: topics from hashed terms, or from embeddings."""
