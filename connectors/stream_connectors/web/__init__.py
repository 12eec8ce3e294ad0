"""Web archives, feeds and directories of documents, as batches with the columns `text`, `title` and `url`."""
