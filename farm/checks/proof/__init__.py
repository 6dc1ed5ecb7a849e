"""The proof, which needs no GPU, and the witnesses of a difference, which L2's rule judges."""
