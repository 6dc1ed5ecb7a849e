"""Proves a candidate's plans equal to its reference's, over the reals and with no GPU.

Both sides become a formula for one output at symbolic coordinates (`memory`). Outputs whose
formulas differ only by a shift of the inputs form a class (`classes`). One output of each class is
then compared at a random point of a finite field (`residues`).
"""
