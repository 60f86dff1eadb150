"""Finding the right optimum: from poor initial values, past saddles, and among twins."""
