"""A plain Levenshtein distance, as an oracle that is independent of jiwer."""


def compute_edit_distance(reference, hypothesis):
    """Return the minimum number of substitutions, deletions and insertions between two sequences."""
    row = list(range(len(hypothesis) + 1))
    for reference_token in reference:
        previous_row = row
        row = [previous_row[0] + 1]
        for index, hypothesis_token in enumerate(hypothesis):
            substitution = previous_row[index] + (reference_token != hypothesis_token)
            row.append(min(substitution, previous_row[index + 1] + 1, row[index] + 1))
    return row[-1]


def compute_error_rate(references, hypotheses, tokenize=str.split):
    """Return the summed edit distance divided by the summed reference length. Pass `tokenize=str` for the CER."""
    error_count = 0
    token_count = 0
    for reference, hypothesis in zip(references, hypotheses, strict=True):
        error_count += compute_edit_distance(tokenize(reference), tokenize(hypothesis))
        token_count += len(tokenize(reference))
    return error_count / token_count
