"""One reader for each corpus layout. A reader lists utterances without opening their audio."""
