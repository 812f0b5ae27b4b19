"""Reading corpora, validating their recordings, and splitting them into training and test sets."""
