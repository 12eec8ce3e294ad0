"""Tables: the encoder, the reclusterer and cluster descriptions."""
