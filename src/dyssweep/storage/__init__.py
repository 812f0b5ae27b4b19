"""The files of a sweep directory: record formats, the stores that read and write them, and the results table."""
