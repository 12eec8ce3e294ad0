"""One package for each kind of data, with its encoder, model, reclusterer and descriptions."""
