"""The loop over pairs, which holds the one compiled copy of each solver."""
