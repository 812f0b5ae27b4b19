"""Cross-validated comparison of severity methods on unseen speakers, with controls for confounds."""
